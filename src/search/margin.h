// How far below the limit a plan must stay on the samples, to pass on other data and on another runtime.
#pragma once

#include <cstddef>
#include <vector>

#include "judge/verdict.h"

namespace halfwise {

/// Below this many samples, their spread says little.
constexpr size_t kFewSamples = 5;

/// The verdict's excess, as more inputs would have it. Decisions flip in proportion to the error, so a metric with too
/// few items to flip any may still lose too much on many.
double error_on_many_inputs(const Verdict& verdict);

/// How far apart the worst samples lie: by how much the squared errors of the worse half exceed the next one, on
/// average and over the largest. It is drawn towards a typical value where there are few samples.
double tail_of(std::vector<double> by_sample);

/// The factor to stay below the limit by. It covers another runtime's order of summing, and all but one in fifty of
/// further inputs like the `samples`, if their errors have a normal tail.
double margin_for(double tail, size_t samples);

}  // namespace halfwise
