#include "measure/readback.h"

#include <cmath>

#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {

size_t Readback::slot_of(Value reading) {
  const auto [slot, added] = pending_.slots.emplace(reading.id(), pending_.readings.size());
  if (added) pending_.readings.push_back(reshape(reading, {1}));
  return slot->second;
}

void Readback::show(Value value, std::function<void(const Tensor&)> receiver) {
  pending_.tensors.push_back(value);
  receivers_.push_back(std::move(receiver));
}

void Readback::reset() {
  for (const Total& total : totals_) *total.value = 0;
}

void Readback::append_outputs(Builder& builder, std::vector<Value>& outputs) {
  const Pending asked = std::exchange(pending_, {});
  outputs.insert(outputs.end(), asked.tensors.begin(), asked.tensors.end());
  outputs.push_back(asked.readings.empty() ? filled(builder, 0, DType::kF32, {0}) : concat(asked.readings, 0));
  outputs.push_back(
      int_vector(builder, {asked.first_total, std::ssize(totals_), asked.first_receiver, std::ssize(receivers_)}));
}

void Readback::gather(std::vector<Tensor>& results) {
  const auto pop = [&] {
    Tensor last = std::move(results.back());
    results.pop_back();
    return last;
  };
  const Dims bounds = pop().to_ints();
  const std::vector<double> readings = pop().to_doubles();
  for (int64_t place = bounds[0]; place < bounds[1]; ++place) {
    const auto& [total, keeps_largest, amount, slot] = totals_[place];
    const double exact = slot ? amount * readings[*slot] : amount;
    const double reading = std::isnan(exact) ? std::numeric_limits<double>::infinity() : exact;
    *total = keeps_largest ? std::max(*total, reading) : *total + reading;
  }
  for (int64_t place = bounds[3]; place-- > bounds[2];) receivers_[place](pop());
}

InstrumentedRunner::InstrumentedRunner(Model model, const Devices& devices, Instrument instrument)
    : runner_(std::move(model), devices, devices.chosen(), {},
              [this, instrument = std::move(instrument)](Lowering& lowering) {
                readback_.begin_program();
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
