#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"

namespace halfwise {

/// The element type of every tensor, by name. kUndefined where it cannot be known, as after a foreign operator.
using Types = std::unordered_map<std::string, DType>;

/// Derives the types from the inputs, weights and attributes alone.
/// Throws InputError if a node breaks its operator's rules on types or on the number of inputs.
Types infer_types(const Model& model);

/// The attribute by which `node` chooses its output's type, as Cast's "to" does; empty if it has none.
std::string_view type_attribute(const Node& node);

}  // namespace halfwise
