// Random samples, for a user who gives none.
#pragma once

#include <string>
#include <vector>

#include "samples/samples.h"

namespace halfwise {

/// `ranges` are in Polygraphy's grammar: "[0,1]" for every float input, or "name:[0,255]", with * for any text.
/// Without one, an input gets values that the graph can take: indices stay inside the tables that they look up, and
/// masks hide nothing. The same arguments give the same samples. Throws InputError for a range that is not valid.
std::vector<Sample> generate_samples(const Graph& graph, const std::vector<Dims>& shapes,
                                     const std::vector<std::string>& ranges, size_t count);

}  // namespace halfwise
