#pragma once

#include "graph/graph.h"

namespace halfwise {

/// Appends to `scope` what is to stand for the node: itself, other nodes, or weights.
using NodeReplacer = std::function<void(Node node, Graph& scope)>;

/// `graph` with each node replaced, at every depth, and without what is then unused.
Graph with_nodes_replaced(Graph graph, const NodeReplacer& replace);

}  // namespace halfwise
