// Inputs that every deployment meets and that samples seldom have, made from the samples. docs/fix.md lists them.
#pragma once

#include "samples/samples.h"

namespace halfwise {

/// Those that the inputs allow, named "zeros", "quiet", "louder", "padded" and "short".
std::vector<Sample> extreme_samples(const std::vector<Sample>& samples);

/// Others of those kinds, and blends of two samples, which round afresh. Each `round` gives new ones.
std::vector<Sample> varied_samples(const std::vector<Sample>& samples, size_t round);

}  // namespace halfwise
