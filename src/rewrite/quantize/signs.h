#pragma once

#include <unordered_set>

#include "graph/index.h"

namespace halfwise {

/// The tensors of the main graph that no input can make negative.
std::unordered_set<std::string> find_never_negative(const Graph& graph, const GraphIndex& index);

}  // namespace halfwise
