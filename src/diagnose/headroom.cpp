#include "diagnose/headroom.h"

#include <cmath>

#include "diagnose/measurements.h"
#include "measure/ranges.h"
#include "samples/resized_sample.h"

namespace halfwise {
namespace {

/// Nothing if the model cannot run on these inputs, as when they outgrow a table of positions.
std::optional<Ranges> try_ranges(const Session& session, const Model& model, const std::vector<Tensor>& inputs) {
  try {
    return measure_ranges(session, model, {{"", inputs}});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<Headroom::Growth> measure_growth(const Session& session, const Measurements& measured) {
  constexpr double kLeastPower = 0.4;    // a root of the size, and not the noise of a maximum
  constexpr double kFarthest = 1 << 20;  // no axis gets longer
  const Model& model = measured.planned.retyper.model();
  const std::vector<Tensor>& sample = session.samples()[0].inputs;
  const auto axes = dynamic_axes(model.graph.inputs);
  const std::optional<Ranges> before = axes.empty() ? std::nullopt : try_ranges(session, model, sample);
  std::vector<Headroom::Growth> growing;
  for (const auto& [name, places] : axes) {
    session.monitor.step(fmt::format("testing growth along {}", name));
    const std::vector<Tensor> inputs = doubled(session.samples()[0], places).inputs;
    const std::optional<Ranges> after = before ? try_ranges(session, model, inputs) : std::nullopt;
    if (!after) continue;
    const int64_t size = sample[places[0].input].shape()[places[0].axis];
    std::map<std::string, double> overflow_sizes;
    for (const Node* node : measured.graph.nodes()) {
      const std::string& tensor = node->id();
      double earliest = kFarthest;  // of its inputs
      for (const std::string& input : node->inputs)
        earliest = std::min(earliest, overflow_sizes.try_emplace(input, kFarthest).first->second);
      overflow_sizes[tensor] = earliest;
      if (!before->contains(tensor) || !after->contains(tensor) || before->at(tensor).largest == 0 ||
          measured.overflows(tensor))
        continue;
      const double power = std::log2(after->at(tensor).largest / before->at(tensor).largest);
      const double limit =
          static_cast<double>(size) * std::pow(measured.format.largest / before->at(tensor).largest, 1 / power);
      if (power < kLeastPower || limit > 0.9 * earliest || !measured.is_rounded(tensor)) continue;
      overflow_sizes[tensor] = limit;
      growing.push_back({tensor, name, size, before->at(tensor).largest, std::ceil(limit)});
    }
  }
  std::ranges::stable_sort(growing, {}, &Headroom::Growth::overflow_size);
  return growing;
}

}  // namespace

Headroom measure_headroom(const Session& session, const PlannedModel& planned, const Sensitivities& sensitivities) {
  const ShadowRun none;
  const Measurements measured(planned, sensitivities, none);
  Headroom headroom{{}, measure_growth(session, measured)};
  const auto add_if_near = [&](const std::string& tensor) {
    const double largest = measured.largest(tensor);
    if (largest * Headroom::kNear > measured.format.largest && !measured.overflows(tensor) &&
        measured.is_rounded(tensor))
      headroom.near.push_back({tensor, largest});
  };
  for (const Port& input : planned.retyper.model().graph.inputs) add_if_near(input.name);
  for (const Node* node : measured.graph.nodes()) {
    const auto work = sensitivities.nodes.find(node->id());
    if (work != sensitivities.nodes.end() && !work->second.is_static && !measured.is_exact(*node))
      add_if_near(node->id());
  }
  std::ranges::stable_sort(headroom.near, std::greater{}, &Headroom::Near::largest);
  return headroom;
}

}  // namespace halfwise
