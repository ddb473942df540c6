// How far below the limit a plan must stay on the samples, to pass on other data and on another runtime.
#pragma once

#include <cstddef>
#include <vector>

#include "judge/verdict.h"

namespace halfwise {

/// Below this many samples, their spread says little.
constexpr size_t kFewSamples = 5;

/// The verdict's error over limit, as more inputs would have it. Decisions flip in proportion to the error, so a metric
/// with too few items to flip any may still lose too much on many.
double error_on_many_inputs(const Verdict& verdict);

/// How far apart the worst samples lie: by how much the squared errors of the worse half exceed the next one, on
/// average and over the largest. It is drawn towards a typical value where there are few samples.
double tail_of(std::vector<double> by_sample);

struct Margin {
  std::optional<double> given = {};  // by the user
  size_t distinct_samples = 1;
  std::optional<double> observed_ratio = {};  // the deployment's error over the emulated one
  bool is_fitted = false;                     // ranges or roundings were fitted to the samples, and so flatter them

  /// The factor to stay below the limit by. It covers another runtime's order of summing, and all but one in fifty of
  /// further inputs like the samples, if their errors have a normal tail.
  [[nodiscard]] double for_tail(double tail) const;
  [[nodiscard]] double of(const Verdict& verdict) const { return for_tail(tail_of(verdict.by_sample)); }
};

}  // namespace halfwise
