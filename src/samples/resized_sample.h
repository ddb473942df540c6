// Samples of sizes for which the user has no data.
#pragma once

#include <map>

#include "samples/samples.h"

namespace halfwise {

/// One axis of one input.
struct InputAxis {
  size_t input;
  int64_t axis;
};

/// The places of each dynamic axis, by its name or else as "axis 2 of x".
std::map<std::string, std::vector<InputAxis>> dynamic_axes(const std::vector<Port>& inputs);

/// Whether it holds positions: whole numbers that mostly rise by one along the axis.
bool counts_along(const Tensor& tensor, int64_t axis);

/// `sample` at other shapes. Its data repeats, but positions go on counting, and a length that was a whole axis still
/// is.
Sample resized(const Sample& sample, const std::vector<Dims>& shapes);

/// Likewise, with `axes` twice as long.
Sample doubled(const Sample& sample, const std::vector<InputAxis>& axes);

/// Likewise, at `shapes` as a flag gives them.
Sample stretched(const Sample& sample, const std::vector<Port>& inputs, const std::string& shapes);

/// The ways to double `sample` that a model is likeliest to take, best first: along all its dynamic axes but the
/// batch's, and then along each. Without `all_at_once`, none more than doubles it.
std::vector<Sample> larger_samples(const Sample& sample, const std::vector<Port>& inputs, bool all_at_once);

}  // namespace halfwise
