#include "samples/input_summary.h"

#include <algorithm>
#include <cmath>

#include "base/lists.h"

namespace halfwise {

std::pair<Dims, Dims> InputSummary::shape_bounds() const {
  Dims least = shapes[0];
  Dims most = shapes[0];
  for (const Dims& shape : shapes) {
    for (size_t axis = 0; axis < std::min(shape.size(), least.size()); ++axis) {
      least[axis] = std::min(least[axis], shape[axis]);
      most[axis] = std::max(most[axis], shape[axis]);
    }
  }
  return {least, most};
}

std::vector<InputSummary> summarize_inputs(const std::vector<Port>& inputs, const std::vector<Sample>& samples) {
  std::vector<InputSummary> summaries;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    const bool fixed =
        port.shape && std::ranges::all_of(*port.shape, [](const Axis& axis) { return axis.size.has_value(); });
    InputSummary& summary = summaries.emplace_back(InputSummary{port.name, {}, !fixed, NAN, NAN});
    for (const Sample& sample : samples) {
      for (const double value : sample.inputs[index].to_doubles()) {
        summary.lowest = std::fmin(summary.lowest, value);
        summary.highest = std::fmax(summary.highest, value);
      }
      append_new(summary.shapes, sample.inputs[index].shape());
    }
  }
  return summaries;
}

}  // namespace halfwise
