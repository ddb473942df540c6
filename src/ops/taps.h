// Reading images between their pixels, at places that are data.
#pragma once

#include "ops/operators.h"

namespace halfwise {

/// An int64 position along one axis, and its weight, for each place that is read. The last axis of both has size 1.
struct Tap {
  Value index;
  Value weight;
};
using Taps = std::vector<Tap>;

/// The two taps around `place`. One that falls outside an axis of `size` has the weight 0.
Taps linear_taps(Value place, int64_t size);

/// Each combination of a tap for every spatial axis of `x`: its weight times the pixel of the image `image`, with the
/// channels along the last axis.
Values tapped(Value x, Value image, const std::vector<Taps>& axes);

/// Their sum.
Value interpolated(Value x, Value image, const std::vector<Taps>& axes);

}  // namespace halfwise
