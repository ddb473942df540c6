#pragma once

#include "graph/graph.h"

namespace halfwise {

/// `model` with tensors of its main graph as further outputs. That changes no result.
Model exposing(Model model, const std::vector<std::string>& tensors);
/// The node outputs that match shell patterns. Throws InputError if a pattern matches nothing.
std::vector<std::string> tensors_matching(const Graph& graph, const std::vector<std::string>& patterns);

}  // namespace halfwise
