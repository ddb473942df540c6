// Arrays that lack a batch axis, or that stack several samples.
#pragma once

#include "graph/graph.h"

namespace halfwise {

bool fits(const Dims& shape, const Port& input);

/// The samples that `arrays` are, one array for each of `inputs`. Arrays that fit in no way come back as they are.
/// Throws InputError if they can be read in several ways.
std::vector<std::vector<Tensor>> read_as_samples(const std::vector<Tensor>& arrays, const std::vector<Port>& inputs,
                                                 const std::string& source);

}  // namespace halfwise
