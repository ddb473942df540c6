#include "rewrite/cast_order.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/index.h"

namespace halfwise {
namespace {

/// Whether it makes the first axis one of the last two, and keeps the others in order.
bool transposes_batch(const Node& node) {
  Dims order = node.get<Dims>("perm", {});
  if (!node.is("Transpose") || order.size() < 3 || (order.back() != 0 && order[order.size() - 2] != 0)) return false;
  std::erase(order, 0);
  return std::ranges::is_sorted(order);
}

/// By the id of each Cast that is to move, the Transpose that it follows.
std::map<std::string, Node> find_swaps(const Graph& graph) {
  const GraphIndex index(graph);
  // The runtime drops these before it looks.
  const auto writer = [&](const std::string& tensor) {
    const Node* node = index.writer(tensor);
    while (node != nullptr && node->is_any({"Identity", "Dropout"})) node = index.writer(node->inputs[0]);
    return node;
  };
  std::map<std::string, Node> swaps;
  for (const Node* node : index.nodes()) {
    if (node->op != "MatMul" && node->op != "FusedMatMul") continue;
    for (const std::string& factor : node->inputs) {
      const Node* cast = writer(factor);
      const Node* transpose = cast != nullptr && cast->is("Cast") ? writer(cast->inputs[0]) : nullptr;
      if (transpose != nullptr && transposes_batch(*transpose)) swaps.emplace(cast->id(), *transpose);
    }
  }
  return swaps;
}

Graph swapped(Graph graph, const std::map<std::string, Node>& swaps, NameSource& names) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    rewrite_subgraphs(node, [&](const Graph& nested) { return swapped(nested, swaps, names); });
    const auto found = swaps.find(node.id());
    if (found != swaps.end()) {
      Node transpose = found->second;
      transpose.name = names.fresh(node.id() + "/transpose");
      node.inputs = std::exchange(transpose.inputs, {names.fresh(node.id() + "_untransposed")});
      transpose.outputs = std::exchange(node.outputs, transpose.inputs);
      graph.nodes.push_back(std::exchange(node, std::move(transpose)));
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace

Graph with_casts_before_transposes(Graph graph) {
  const std::map<std::string, Node> swaps = find_swaps(graph);
  if (swaps.empty()) return graph;
  NameSource names(graph);
  graph = swapped(std::move(graph), swaps, names);
  remove_unused(graph);
  return graph;
}

}  // namespace halfwise
