#pragma once

#include "samples/samples.h"

namespace halfwise {

/// The shapes and values that one input has in the samples.
struct InputSummary {
  std::string name;
  std::vector<Dims> shapes;  // each distinct one, in order of appearance
  bool dynamic = false;
  double lowest = 0;
  double highest = 0;

  /// Axis by axis, the least and the greatest size.
  [[nodiscard]] std::pair<Dims, Dims> shape_bounds() const;
};

std::vector<InputSummary> summarize_inputs(const std::vector<Port>& inputs, const std::vector<Sample>& samples);

}  // namespace halfwise
