#pragma once

#include "search/planner.h"

namespace halfwise {

struct SearchLimits {
  /// The excess to stay within. A GPU sums in another order, and its worst element has been measured at up to 1.43
  /// times the emulated one.
  double aim = 0.7;
  /// How many times a tensor must be able to grow before it overflows.
  double headroom = 2;
  /// Nodes that are to stay FP32.
  std::set<std::string> keep_wide = {};
  Numerics numerics = {};
};

struct Found {
  Plan plan;

  double estimated_speedup = 1;  // over FP32
  size_t trials = 0;
};

/// The fastest plan that it finds to stay within the limits on the samples. That may be the empty plan, untried.
Found search_plan(Reference& reference, Retyper& retyper, const Profile& profile, const SearchLimits& limits);

}  // namespace halfwise
