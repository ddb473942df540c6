#include "measure/readback.h"

#include <cmath>
#include <limits>

#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {

int64_t Readback::open(double& total, bool keeps_largest) {
  readback_.push_back({&total, keeps_largest});
  return std::ssize(readback_) - 1;
}

void Readback::add(double& total, Value reading) {
  readings_.push_back(reshape(reading, {1}));
  reading_gauges_.push_back(open(total, false));
}

void Readback::keep_largest(double& total, Value reading) {
  readings_.push_back(reshape(reading, {1}));
  reading_gauges_.push_back(open(total, true));
}

void Readback::add(double& total, double count) {
  counts_.push_back(count);
  count_gauges_.push_back(open(total, false));
}

void Readback::keep_largest(double& total, double count) {
  counts_.push_back(count);
  count_gauges_.push_back(open(total, true));
}

std::vector<Value> Readback::outputs(Builder& builder) {
  std::vector<Value> values = {readings_.empty() ? filled(builder, 0, DType::kF32, {0}) : concat(readings_, 0),
                               int_vector(builder, reading_gauges_),
                               builder.constant(Tensor::of_doubles(counts_, {std::ssize(counts_)})),
                               int_vector(builder, count_gauges_)};
  readings_.clear();
  reading_gauges_.clear();
  counts_.clear();
  count_gauges_.clear();
  return values;
}

void Readback::reset() {
  for (const Gauge& gauge : readback_) *gauge.total = 0;
}

void Readback::gather(const std::vector<Tensor>& results) {
  for (size_t pair = 0; pair < results.size(); pair += 2) {
    const std::vector<double> readings = results[pair].to_doubles();
    const Dims readback = results[pair + 1].to_ints();
    for (size_t at = 0; at < readings.size(); ++at) {
      const auto [total, keeps_largest] = readback_[readback[at]];
      const double reading = std::isnan(readings[at]) ? std::numeric_limits<double>::infinity() : readings[at];
      *total = keeps_largest ? std::max(*total, reading) : *total + reading;
    }
  }
}

}  // namespace halfwise
