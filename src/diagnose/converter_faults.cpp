#include "diagnose/converter_faults.h"

#include <cmath>

#include "base/text.h"
#include "diagnose/evidence.h"

namespace halfwise {
namespace {

/// What it would cost to make a node 16-bit by itself; infinite if anything it touches is near overflow.
double error_of_narrowing(const Measurements& measured, const Node& node) {
  const NodeSensitivity& work = measured.sensitivities.nodes.at(node.id());
  double sensitivity = work.weight_measured;
  for (const Sensitivity& read : work.reads) sensitivity += read.amount();
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const std::string& tensor : *tensors) {
      const auto found = measured.sensitivities.tensors.find(tensor);
      const bool unpriced = found != measured.sensitivities.tensors.end() && !found->second.stored.seen;
      if (2 * measured.largest(tensor) > measured.format.largest || unpriced)
        return std::numeric_limits<double>::infinity();
      if (tensors == &node.outputs && found != measured.sensitivities.tensors.end() && !work.is_exact)
        sensitivity += found->second.stored.amount();
    }
  }
  return sensitivity;
}

/// The groups of `nodes` that tensors connect, each in the graph's order.
std::vector<std::vector<const Node*>> connected(const GraphIndex& graph, std::set<const Node*> nodes) {
  std::vector<std::vector<const Node*>> groups;
  for (const Node* first : graph.nodes()) {
    if (nodes.erase(first) == 0) continue;
    std::vector<const Node*>& group = groups.emplace_back(1, first);
    for (size_t next = 0; next < group.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
      std::vector<const Node*> neighbours;
      for (const std::string& input : group[next]->inputs) neighbours.push_back(graph.writer(input));
      for (const GraphIndex::Read& read : graph.reads(group[next]->id())) neighbours.push_back(read.node);
      std::ranges::copy_if(neighbours, std::back_inserter(group),
                           [&](const Node* node) { return nodes.erase(node) > 0; });
    }
  }
  return groups;
}

}  // namespace

std::optional<Finding> find_altered_weights(Session& session, const PlannedModel& planned) {
  const GraphIndex original(session.fp32_model().graph);
  const GraphIndex converted(planned.retyper.model().graph);
  Model restored = planned.retyper.model();
  Finding altered;
  for (Weight& weight : restored.graph.weights) {
    const Weight* source = original.weight(weight.name);
    if (source == nullptr || source->tensor.shape() != weight.tensor.shape() || source->tensor.dtype() != DType::kF32 ||
        weight.tensor.dtype() != DType::kF32)
      continue;
    const Format& format = format_of(planned.retyper.half());
    const FormatFit before = measure_fit(source->tensor, format);
    const FormatFit after = measure_fit(weight.tensor, format);
    const bool capped = before.largest > 1.01 * after.largest;
    if (!capped && !(before.vanishing > 0 && after.vanishing == 0 && before.largest < format.smallest_normal)) continue;
    Cause& cause = altered.emplace_back(cause_at(converted, Kind::kConstantRange, weight.name));
    cause.evidence = fmt::format("the converter clamped it: its values reach {} in the original, and {} here",
                                 number(before.largest), number(after.largest));
    weight.tensor = source->tensor;
  }
  if (altered.empty()) return std::nullopt;
  const double with =
      session.evaluate(planned.retyper.model(), Numerics(), {"testing clamped weights"}).error_over_limit();
  if (with <= 1 ||
      session.evaluate(std::move(restored), Numerics(), {"testing clamped weights"}).error_over_limit() > with / 2)
    return std::nullopt;
  return altered;
}

std::optional<Finding> find_oversized_islands(Session& session, PlannedModel& planned,
                                              const Sensitivities& sensitivities, const Verdict& verdict) {
  constexpr double kNotableShare = 0.25;  // of all traffic
  const ShadowRun none;
  const Measurements measured(planned, sensitivities, none);
  double traffic = 0;
  std::vector<std::pair<double, const Node*>> wide;
  for (const Node* node : measured.graph.nodes()) {
    const auto work = sensitivities.nodes.find(node->id());
    if (work == sensitivities.nodes.end() || work->second.is_static ||
        !planned.retyper.narrowings().contains(node->id()))
      continue;
    traffic += work->second.elements_moved;
    const auto is_cast_up = [&](const std::string& input) { return planned.casts.contains(input); };
    const bool half_factors = has_factors(*node) && is_cast_up(node->inputs[0]) && is_cast_up(node->inputs[1]);
    if (!planned.plan.contains(node->id()) && !half_factors)
      wide.emplace_back(error_of_narrowing(measured, *node), node);
  }
  std::ranges::stable_sort(wide, {}, &std::pair<double, const Node*>::first);

  // A sensitivity bounds every single element's squared error, so a budget of the aim's square is safe with any output.
  const double spent = measured.ordinary_error({});
  double budget = std::max(kAim * kAim - verdict.error_over_limit() * verdict.error_over_limit(),
                           spent * (std::pow(kAim / std::max(verdict.error_over_limit(), 0.01), 2) - 1));
  if (spent == 0) budget = std::numeric_limits<double>::max();
  for (int attempt = 0; attempt < 4 && budget > 0; ++attempt) {
    std::set<const Node*> cheap;
    double total = 0;
    for (const auto& [sensitivity, node] : wide) {
      if (total + sensitivity > budget) break;
      total += sensitivity;
      cheap.insert(node);
    }
    budget = total / 4;
    Plan plan = planned.plan;
    Finding islands;
    for (const std::vector<const Node*>& group : connected(measured.graph, cheap)) {
      double moved = 0;
      for (const Node* node : group) moved += sensitivities.nodes.at(node->id()).elements_moved;
      const auto product =
          std::ranges::find_if(group, [&](const Node* node) { return measured.is_matmul_or_conv(*node); });
      if (product == group.end() && (moved < kNotableShare * traffic || group.size() < 3)) continue;
      for (const Node* node : group) plan.emplace(node->id(), Width::kHalf);
      islands.push_back(
          cause_at(measured.graph, Kind::kOversizedIsland, (product != group.end() ? *product : group[0])->id()));
      islands.back().evidence =
          fmt::format("{} around it could be {}", counted(std::ssize(group), "node"), measured.format.name);
    }
    if (islands.empty()) break;
    const double error_over_limit =
        session.evaluate(planned.retyper.apply(plan), planned.numerics, {"testing smaller FP32 islands", kAim})
            .error_over_limit();
    if (error_over_limit > kAim) continue;
    for (Cause& island : islands)
      island.evidence += fmt::format("; the error would be {} times the limit", number(error_over_limit));
    return islands;
  }
  return std::nullopt;
}

}  // namespace halfwise
