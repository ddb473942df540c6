#include "graph/normalize.h"

#include <queue>
#include <unordered_map>

#include "base/error.h"

namespace halfwise {
namespace {

/// Sorts topologically, and keeps the file's order wherever it is already right.
void sort_nodes(Graph& graph) {
  std::unordered_map<std::string, size_t> producer;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) producer.emplace(output, index);
  }
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  std::vector<size_t> waiting(graph.nodes.size(), 0);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : graph.nodes[index].reads()) {
      const auto found = producer.find(name);
      if (found == producer.end()) continue;
      readers[found->second].push_back(index);
      ++waiting[index];
    }
    if (waiting[index] == 0) ready.push(index);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const size_t index = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[index]));
    for (const size_t reader : readers[index]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < waiting.size(); ++index) {
    if (waiting[index] == 0) continue;
    throw InputError("the graph has a cycle, which {} waits on; export the model again", graph.nodes[index].label());
  }
  graph.nodes = std::move(sorted);
}

class Namer {
 public:
  explicit Namer(const Graph& graph) : names_(graph) {}

  void visit(Graph& graph) {
    sort_nodes(graph);
    scopes_.emplace_back();
    for (Port& input : graph.inputs) define(input.name);
    for (Weight& weight : graph.weights) define(weight.name);
    // All outputs come first, so that an outer tensor keeps its name whichever subgraph reuses it.
    for (Node& node : graph.nodes) {
      for (std::string& output : node.outputs) define(output);
    }
    for (Node& node : graph.nodes) {
      for (std::string& input : node.inputs) resolve(input, &node);
      rewrite_subgraphs(node, [this](Graph nested) {
        visit(nested);
        return nested;
      });
    }
    for (Port& output : graph.outputs) resolve(output.name, nullptr);
    scopes_.pop_back();
  }

 private:
  void define(std::string& name) {
    if (name.empty()) return;
    const std::string unique = defined_.insert(name).second ? name : names_.fresh(name);
    if (!scopes_.back().emplace(name, unique).second) {
      throw InputError("the tensor '{}' is defined twice; export the model again", name);
    }
    name = unique;
  }

  void resolve(std::string& name, const Node* reader) const {
    if (name.empty() && reader != nullptr) return;
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->find(name);
      if (found == scope->end()) continue;
      name = found->second;
      return;
    }
    throw InputError("nothing computes the tensor '{}', which {} needs; export the model again", name,
                     reader != nullptr ? reader->label() : "a graph output");
  }

  NameSource names_;
  std::unordered_set<std::string> defined_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_;
};

}  // namespace

void normalize(Graph& graph) { Namer(graph).visit(graph); }

}  // namespace halfwise
