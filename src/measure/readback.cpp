#include "measure/readback.h"

#include <cmath>

#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {

void Readback::take(Total total, Value reading) {
  pending_.readings.push_back(reshape(reading, {1}));
  pending_.reading_totals.push_back(std::ssize(totals_));
  totals_.push_back(total);
}

void Readback::take(Total total, double count) {
  pending_.counts.push_back(count);
  pending_.count_totals.push_back(std::ssize(totals_));
  totals_.push_back(total);
}

void Readback::show(Value value, std::function<void(const Tensor&)> receiver) {
  pending_.tensors.push_back(value);
  pending_.tensor_receivers.push_back(std::ssize(receivers_));
  receivers_.push_back(std::move(receiver));
}

void Readback::reset() {
  for (const Total& total : totals_) *total.value = 0;
}

void Readback::append_outputs(Builder& builder, std::vector<Value>& outputs) {
  const Pending asked = std::exchange(pending_, {});
  outputs.insert(outputs.end(), asked.tensors.begin(), asked.tensors.end());
  outputs.insert(outputs.end(),
                 {int_vector(builder, asked.tensor_receivers),
                  builder.constant(Tensor::of_doubles(asked.counts, {std::ssize(asked.counts)})),
                  int_vector(builder, asked.count_totals),
                  asked.readings.empty() ? filled(builder, 0, DType::kF32, {0}) : concat(asked.readings, 0),
                  int_vector(builder, asked.reading_totals)});
}

void Readback::gather(std::vector<Tensor>& results) {
  const auto pop = [&] {
    Tensor last = std::move(results.back());
    results.pop_back();
    return last;
  };
  for (int list = 0; list < 2; ++list) {
    const Dims places = pop().to_ints();
    const std::vector<double> readings = pop().to_doubles();
    for (size_t at = 0; at < readings.size(); ++at) {
      const auto [total, keeps_largest] = totals_[places[at]];
      const double reading = std::isnan(readings[at]) ? std::numeric_limits<double>::infinity() : readings[at];
      *total = keeps_largest ? std::max(*total, reading) : *total + reading;
    }
  }
  for (Dims receivers = pop().to_ints(); !receivers.empty(); receivers.pop_back()) receivers_[receivers.back()](pop());
}

InstrumentedRunner::InstrumentedRunner(Model model, const Devices& devices, Instrument instrument)
    : runner_(std::move(model), devices, devices.chosen(), {},
              [this, instrument = std::move(instrument)](Lowering& lowering) {
                readback_.pending_ = {};  // of a lowering that failed
                std::vector<Value> outputs = instrument(lowering, readback_);
                readback_.append_outputs(lowering.builder(), outputs);
                return outputs;
              }) {}

std::vector<Tensor> InstrumentedRunner::run(const Sample& sample) {
  std::vector<Tensor> results = run_sample(runner_, sample);
  readback_.gather(results);
  return results;
}

}  // namespace halfwise
