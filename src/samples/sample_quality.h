// Signs that the samples are too few, or too unlike real data, for a verdict to mean much.
#pragma once

#include "samples/samples.h"

namespace halfwise {

/// Whether some input is large enough to tell, and every such input looks as a random generator would fill it: uniform
/// or normal, with no correlation between neighbours along any axis.
bool looks_random(const std::vector<Sample>& samples);

/// How many of the samples differ from all those before them.
size_t count_distinct(const std::vector<Sample>& samples);

}  // namespace halfwise
