#include "commands/tensor_statistics.h"

#include <cmath>

#include "base/lists.h"
#include "measure/plain_precision.h"
#include "measure/shadow_run.h"
#include "rewrite/quantize/qdq_pairs.h"
#include "schedule/gpu_schedule.h"

namespace halfwise {
namespace {

using EntryPlaces = std::unordered_map<std::string, int>;  // by tensor

Tensor tally(const Tensor& tensor, TensorStatistics::Entry& entry) {
  const Tensor wide = tensor.converted(DType::kF32);
  for (const float value : wide.elements<float>()) {
    if (!std::isfinite(value)) continue;
    entry.largest = std::max<double>(entry.largest, std::abs(value));
    const int power = static_cast<int>(std::bit_cast<uint32_t>(std::abs(value)) >> 23U) - 127;
    ++(value == 0 ? entry.zeros
                  : entry.bins[std::clamp(power - TensorStatistics::kLowestPower, 0, TensorStatistics::kBins - 1)]);
  }
  return Tensor::scalar(0, DType::kF32);
}

void measure_values(const Job& job, const Model& model, const EntryPlaces& places, TensorStatistics& statistics) {
  Runner runner(model, job.devices, job.devices.cpu(), {}, [&](Lowering& lowering) {
    lowering.lower_model();
    std::vector<Value> marks;
    const auto watch = [&](const std::string& name, Value value) {
      if (!value || !is_float(value.dtype()) || value.size() == 0) return;
      TensorStatistics::Entry& entry = statistics.entries[places.at(name)];
      marks.push_back(
          on_host([&entry](std::span<const Tensor> args) { return tally(args[0], entry); }, {value}, DType::kF32, {}));
    };
    for (size_t index = 0; index < model.graph.inputs.size(); ++index)
      watch(model.graph.inputs[index].name, lowering.builder().inputs()[index]);
    for (const Visit& visit : lowering.visits()) watch(visit.node->id(), visit.outputs[0]);
    return marks;
  });
  for (const Sample& sample : job.samples) {
    job.options.progress("measuring each tensor for the report");
    run_sample(runner, sample);
  }
}

void find_kernels(const Job& job, const Model& typed, const std::unordered_map<std::string, int>& by_label,
                  TensorStatistics& statistics) {
  std::vector<Tensor> inputs = job.samples[0].inputs;
  for (size_t index = 0; index < inputs.size(); ++index)
    inputs[index] = inputs[index].converted(typed.graph.inputs[index].dtype);
  const Types types = infer_types(typed);
  const std::unique_ptr<Builder> builder = job.devices.builder(inputs, job.devices.cpu());
  builder->allow_flexible_products(false);
  GpuSchedule fused;
  try {
    Lowering lowering(typed, types, *builder, {.exact = false});
    fused = schedule_for_gpu(builder->finish(lowering.lower_model()).program);
  } catch (const InputError&) {
    return;  // in these types, a shape or an index goes wrong
  }
  int kernel = 0;
  for (const Operation& operation : fused.operations) {
    for (const int origin : operation.origins) {
      const auto found = by_label.find(fused.schedule.origins[origin]);
      if (found != by_label.end()) statistics.entries[found->second].kernel = kernel;
    }
    ++kernel;
  }
}

}  // namespace

TensorStatistics chart(const JobOptions& options, const std::filesystem::path& other) {
  const Job job(options);
  const Reference reference(job);
  Model deployed = other.empty() ? job.model : load_runnable_model(other);
  if (other.empty() && is_quantized(options.precision))
    deployed = in_precision(job, job.model, reference.model(), *options.precision);
  if (!std::ranges::equal(job.model.graph.inputs, deployed.graph.inputs, {}, &Port::name, &Port::name) ||
      !std::ranges::equal(job.model.graph.outputs, deployed.graph.outputs, {}, &Port::name, &Port::name))
    return {};
  const bool is_plain = other.empty() && !has_half_types(deployed) && !is_quantized(options.precision) &&
                        (options.precision || !has_qdq_pairs(deployed));
  const Types types = infer_types(deployed);
  PlannedModel subject = is_plain
                             ? plain_planned(deployed, reference.model(), options.precision.value_or(Precision::kFp16),
                                             options.half_sums, options.choices)
                             : typed_planned((other.empty() ? options.model : other).string(), deployed,
                                             reference.model(), options.numerics());
  const Model& model = subject.retyper.model();
  TensorStatistics statistics{subject.label, subject.retyper.half(), {}};
  EntryPlaces places;
  std::unordered_map<std::string, int> by_label;
  for (const Port& input : model.graph.inputs) {
    places[input.name] = static_cast<int>(statistics.entries.size());
    statistics.entries.push_back(
        {input.name,
         input.name,
         "Input",
         {},
         name_of(input.dtype == DType::kF32 ? subject.retyper.interface_type(input.name) : input.dtype)});
  }
  const ShadowRun shadow = run_shadow(reference, subject);
  for_each_node(model.graph, [&](const Node& node) {
    const int place = by_label[node.label()] = static_cast<int>(statistics.entries.size());
    const DType type = (types.contains(node.id()) ? types : subject.retyper.types()).at(node.id());
    TensorStatistics::Entry& entry = statistics.entries.emplace_back(TensorStatistics::Entry{
        node.id(),
        node.name,
        subject.casts.contains(node.id()) ? "Cast" : node.op,
        {},
        name_of(is_plain && subject.writes_half(subject.plan, node, 0) ? subject.retyper.half() : type)});
    for (const std::string& input : node.reads()) {
      if (places.contains(input)) append_new(entry.sources, places.at(input));
    }
    for (const std::string& output : node.outputs) {
      if (!output.empty()) places[output] = place;
    }
    if (const auto drift = shadow.tensors.find(node.id()); drift != shadow.tensors.end()) {
      entry.created = drift->second.relative(drift->second.rounding_squares);
      entry.inherited = drift->second.relative(drift->second.error_squares);
    }
  });
  measure_values(job, model, places, statistics);
  find_kernels(job, is_plain ? subject.model_with({}) : deployed, by_label, statistics);
  return statistics;
}

}  // namespace halfwise
