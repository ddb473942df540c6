#include "explain/gauges.h"

#include <cmath>
#include <limits>

#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {

int64_t Gauges::open(double& total, bool keeps_largest) {
  gauges_.push_back({&total, keeps_largest});
  return std::ssize(gauges_) - 1;
}

void Gauges::add(double& total, Value reading) {
  readings_.push_back(reshape(reading, {1}));
  reading_gauges_.push_back(open(total, false));
}

void Gauges::keep_largest(double& total, Value reading) {
  readings_.push_back(reshape(reading, {1}));
  reading_gauges_.push_back(open(total, true));
}

void Gauges::add(double& total, double count) {
  counts_.push_back(count);
  count_gauges_.push_back(open(total, false));
}

void Gauges::keep_largest(double& total, double count) {
  counts_.push_back(count);
  count_gauges_.push_back(open(total, true));
}

std::vector<Value> Gauges::outputs(Builder& builder) {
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

void Gauges::reset() {
  for (const Gauge& gauge : gauges_) *gauge.total = 0;
}

void Gauges::gather(const std::vector<Tensor>& results) {
  for (size_t pair = 0; pair < results.size(); pair += 2) {
    const std::vector<double> readings = results[pair].to_doubles();
    const Dims gauges = results[pair + 1].to_ints();
    for (size_t at = 0; at < readings.size(); ++at) {
      const auto [total, keeps_largest] = gauges_[gauges[at]];
      const double reading = std::isnan(readings[at]) ? std::numeric_limits<double>::infinity() : readings[at];
      *total = keeps_largest ? std::max(*total, reading) : *total + reading;
    }
  }
}

}  // namespace halfwise
