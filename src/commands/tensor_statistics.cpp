#include "commands/tensor_statistics.h"

#include <cmath>

#include "base/lists.h"
#include "measure/ranges.h"
#include "measure/shadow_run.h"
#include "rewrite/quantize/qdq_pairs.h"
#include "rewrite/widen.h"
#include "schedule/gpu_schedule.h"

namespace halfwise {
namespace {

using EntryPlaces = std::unordered_map<std::string, int>;  // by tensor

/// The counts of the bins, and last that of the zeros.
Tensor count_magnitudes(std::span<const Tensor> args) {
  constexpr int kBins = TensorStatistics::kBins;
  Dims counts(kBins + 1);
  for (const float value : args[0].elements<float>()) {
    const int power = static_cast<int>(std::bit_cast<uint32_t>(std::abs(value)) >> 23U) - 127;
    if (std::isfinite(value))
      ++counts[value == 0 ? kBins : std::clamp(power - TensorStatistics::kLowestPower, 0, kBins - 1)];
  }
  return Tensor::of_ints(counts, {kBins + 1});
}

void measure_values(const Session& session, const Model& model, const EntryPlaces& places,
                    TensorStatistics& statistics) {
  const auto observe = [&](const std::string& name, Value value, Readback& readback) {
    if (value.dtype() != DType::kF32 || value.size() == 0 || !places.contains(name)) return;
    TensorStatistics::Entry& entry = statistics.entries[places.at(name)];
    if (entry.tensor != name) return;
    readback.show(on_host(count_magnitudes, {value}, DType::kI64, {TensorStatistics::kBins + 1}),
                  [&entry](const Tensor& counts) {
                    std::ranges::transform(entry.bins, counts.elements<int64_t>(), entry.bins.begin(), std::plus{});
                    entry.zeros += counts.elements<int64_t>().back();
                  });
  };
  Ranges ranges = measure_ranges(session, model, session.samples(), observe);
  for (TensorStatistics::Entry& entry : statistics.entries) entry.largest = ranges[entry.tensor].largest;
}

void find_kernels(const Session& session, const Model& typed, const std::unordered_map<std::string, int>& by_label,
                  TensorStatistics& statistics) {
  std::vector<Tensor> inputs = session.samples()[0].inputs;
  for (size_t index = 0; index < inputs.size(); ++index)
    inputs[index] = inputs[index].converted(typed.graph.inputs[index].dtype);
  const Types types = infer_types(typed);
  const std::unique_ptr<Builder> builder = session.devices().builder(inputs, session.devices().cpu());
  builder->allow_flexible_matmuls(false);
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

TensorStatistics measure_tensor_statistics(const Session& shared, const Options& options,
                                           const std::optional<LoadedFile>& other) {
  const PlainPrecision plain = other ? PlainPrecision() : plain_precision(options);
  const bool quantizes = is_quantized(main_precision(options));
  const Session session = quantizes && has_qdq_pairs(shared.model()) ? shared.dequantized() : shared;
  const Graph& graph = session.model().graph;
  Model deployed = other ? other->model : session.model();
  if (!other && quantizes) deployed = in_precision(session, plain);
  if (!std::ranges::equal(graph.inputs, deployed.graph.inputs, {}, &Port::name, &Port::name) ||
      !std::ranges::equal(graph.outputs, deployed.graph.outputs, {}, &Port::name, &Port::name))
    return {};
  const bool is_plain =
      !other && !has_half_types(deployed) && !quantizes && (!options.precision.empty() || !has_qdq_pairs(deployed));
  const Types types = infer_types(deployed);
  PlannedModel planned = is_plain ? plain_planned(deployed, session.fp32_model(), plain, numerics_of(options))
                                  : typed_planned(other ? other->name : name_of(options.model), deployed,
                                                  session.fp32_model(), numerics_of(options));
  const Model& model = planned.retyper.model();
  TensorStatistics statistics{planned.label, planned.retyper.half(), {}};
  EntryPlaces places;
  std::unordered_map<std::string, int> by_label;
  for (const Port& input : model.graph.inputs) {
    places[input.name] = static_cast<int>(statistics.entries.size());
    statistics.entries.push_back(
        {input.name,
         input.name,
         "Input",
         {},
         name_of(input.dtype == DType::kF32 ? planned.retyper.interface_type(input.name) : input.dtype)});
  }
  const ShadowRun shadow = run_shadow(session, planned);
  for_each_node(model.graph, [&](const Node& node) {
    const int place = by_label[node.label()] = static_cast<int>(statistics.entries.size());
    const DType type = (types.contains(node.id()) ? types : planned.retyper.types()).at(node.id());
    TensorStatistics::Entry& entry = statistics.entries.emplace_back(TensorStatistics::Entry{
        node.id(),
        node.name,
        planned.casts.contains(node.id()) ? "Cast" : node.op,
        {},
        name_of(is_plain && planned.writes_half(planned.plan, node, 0) ? planned.retyper.half() : type)});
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
  measure_values(session, model, places, statistics);
  find_kernels(session, is_plain ? planned.model_with({}) : deployed, by_label, statistics);
  return statistics;
}

}  // namespace halfwise
