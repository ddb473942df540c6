#include "measure/ranges.h"

#include "measure/readback.h"
#include "measure/recompute_node.h"
#include "measure/reference.h"

namespace halfwise {
namespace {

bool is_tiny_constant(Value value) {
  const auto* constant = value ? value.instruction().as<prim::Constant>() : nullptr;
  if (constant == nullptr || value.size() != 1 || value.dtype() != DType::kF32) return false;
  const float number = constant->tensor.elements<float>()[0];
  return number > 0 && number < kFp16.smallest_normal;
}

}  // namespace

Ranges measure_ranges(const Job& job, const Model& model, const std::vector<Sample>& samples) {
  Ranges ranges;
  std::unordered_map<std::string, double> inverse_lowest;  // as a gauge keeps the largest
  Readback readback;
  Runner runner(model, job.devices, job.devices.chosen(), {}, [&](Lowering& lowering) {
    lowering.lower_model();
    std::unordered_map<ValueId, Value> largest;
    const auto watch = [&](const std::string& name, Value value) {
      if (!value) return;
      TensorRange& range = ranges[name];
      range.shape = value.shape();
      range.is_fp32 = value.dtype() == DType::kF32;
      if (!range.is_fp32 || value.size() == 0) return;
      Value& reading = largest[unviewed(value).id()];
      if (!reading) reading = largest_finite(unviewed(value));
      readback.keep_largest(range.largest, reading);
    };
    for (size_t index = 0; index < model.graph.inputs.size(); ++index)
      watch(model.graph.inputs[index].name, lowering.builder().inputs()[index]);
    for (const Visit& visit : lowering.visits()) {
      for (size_t index = 0; index < visit.outputs.size(); ++index)
        watch(visit.node->outputs[index], visit.outputs[index]);
      if (std::ranges::none_of(visit.inputs, is_tiny_constant)) continue;
      for (size_t index = 0; index < visit.inputs.size(); ++index) {
        const Value input = visit.inputs[index];
        if (!input || input.dtype() != DType::kF32 || input.size() == 0) continue;
        readback.keep_largest(inverse_lowest[visit.node->inputs[index]],
                              1.0 / maximum(reduce_all(Scalar::kMin, input), 0.0));
      }
    }
    return readback.outputs(lowering.builder());
  });
  for (size_t index = 0; index < samples.size(); ++index) {
    job.options.progress(fmt::format("measuring ranges: sample {} of {}", index + 1, samples.size()));
    readback.gather(run_sample(runner, samples[index]));
  }
  for (auto& [name, range] : ranges) {
    if (const auto found = inverse_lowest.find(name); found != inverse_lowest.end()) range.floor = 1 / found->second;
  }
  return ranges;
}

}  // namespace halfwise
