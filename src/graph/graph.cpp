#include "graph/graph.h"

#include <fmt/format.h>

#include <algorithm>

namespace halfwise {
namespace {

void add_captures(const Graph& graph, std::vector<std::string>& captures) {
  std::unordered_set<std::string> local;
  for (const Port& input : graph.inputs) local.insert(input.name);
  for (const Weight& weight : graph.weights) local.insert(weight.name);
  for (const Node& node : graph.nodes) local.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](const std::string& name) {
    if (local.insert(name).second) captures.push_back(name);
  };
  for (const Node& node : graph.nodes) std::ranges::for_each(node.reads(), read);
  for (const Port& output : graph.outputs) read(output.name);
}

}  // namespace

const std::string& Node::id() const {
  const auto first = std::ranges::find_if(outputs, [](const std::string& output) { return !output.empty(); });
  return first == outputs.end() ? name : *first;
}

std::vector<const Graph*> Node::subgraphs() const {
  std::vector<const Graph*> graphs;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) graphs.push_back(graph->get());
  }
  return graphs;
}

std::vector<std::string> Node::reads() const {
  std::vector<std::string> names = inputs;
  std::erase(names, "");
  for (const Graph* graph : subgraphs()) add_captures(*graph, names);
  return names;
}

std::string Node::label() const { return fmt::format("{} '{}'", op, name.empty() ? id() : name); }

std::string Port::shape_text() const {
  if (!shape) return "any shape";
  std::vector<std::string> axes;
  for (const Axis& axis : *shape) {
    const std::string dynamic = axis.name.empty() ? "?" : axis.name;
    axes.push_back(axis.size ? std::to_string(*axis.size) : dynamic);
  }
  return fmt::format("[{}]", fmt::join(axes, ", "));
}

int64_t Model::opset() const {
  const auto found = opsets.find("");
  return found == opsets.end() ? 0 : found->second;
}

void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit) {
  visit(graph);
  for (const Node& node : graph.nodes) {
    for (const Graph* nested : node.subgraphs()) for_each_graph(*nested, visit);
  }
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for_each_graph(graph, [&](const Graph& scope) { std::ranges::for_each(scope.nodes, visit); });
}

void rewrite_subgraphs(Node& node, const std::function<Graph(const Graph&)>& rewrite) {
  for (auto& [key, attribute] : node.attributes) {
    if (auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
      *graph = std::make_shared<const Graph>(rewrite(**graph));
    }
  }
}

void remove_unused(Graph& graph) {
  std::unordered_set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](const std::string& name) { return needed.contains(name); })) continue;
    rewrite_subgraphs(*node, [](Graph nested) {
      remove_unused(nested);
      return nested;
    });
    for (std::string& name : node->reads()) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.weights, [&](const Weight& weight) { return !needed.contains(weight.name); });
}

NameSource::NameSource(const Graph& graph) {
  for_each_graph(graph, [&](const Graph& scope) {
    for (const Port& input : scope.inputs) taken_.insert(input.name);
    for (const Weight& weight : scope.weights) taken_.insert({weight.name, weight.constant_node.value_or("")});
    for (const Node& node : scope.nodes) {
      taken_.insert(node.name);
      taken_.insert(node.outputs.begin(), node.outputs.end());
    }
  });
}

std::string NameSource::fresh(const std::string& wanted) {
  std::string name = wanted;
  for (int serial = 2; !taken_.insert(name).second; ++serial) name = fmt::format("{}_{}", wanted, serial);
  return name;
}

}  // namespace halfwise
