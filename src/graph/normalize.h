#pragma once

#include "graph/graph.h"

namespace halfwise {

/// Establishes what Model promises of a graph that was just read: nodes in topological order, every tensor defined,
/// and no name defined twice. A tensor of a subgraph that reuses a name is renamed. Throws InputError on a cycle
/// or an undefined tensor.
void normalize(Graph& graph);

}  // namespace halfwise
