#include "rewrite/replace_nodes.h"

#include <utility>

namespace halfwise {

Graph with_nodes_replaced(Graph graph, const NodeReplacer& replace) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    rewrite_subgraphs(node, [&](const Graph& nested) { return with_nodes_replaced(nested, replace); });
    replace(std::move(node), graph);
  }
  remove_unused(graph);
  return graph;
}

}  // namespace halfwise
