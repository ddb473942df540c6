#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace halfwise {

/// Who writes and who reads each tensor of a graph and its subgraphs. The graph must outlive it.
class GraphIndex {
 public:
  explicit GraphIndex(const Graph& graph);

  struct Read {
    const Node* node;
    size_t index;  // among its inputs
  };
  using NodeTest = std::function<bool(const Node&)>;

  /// Every node, with writers before their readers.
  [[nodiscard]] const std::vector<const Node*>& nodes() const { return nodes_; }
  /// Null for an input or a weight.
  [[nodiscard]] const Node* writer(const std::string& tensor) const;
  /// Null unless the tensor is a weight.
  [[nodiscard]] const Weight* weight(const std::string& tensor) const;
  [[nodiscard]] const std::vector<Read>& reads(const std::string& tensor) const;
  /// The place of the tensor's writer in nodes(); for an input or a weight, that of its first reader.
  [[nodiscard]] size_t position(const std::string& tensor) const;

  /// The shortest chain of at most `depth` nodes from `tensor` to a read that is `wanted`, with only nodes that are
  /// `passable` before that one. Empty if there is none.
  [[nodiscard]] std::vector<const Node*> path_from(const std::string& tensor,
                                                   const std::function<bool(const Read&)>& wanted,
                                                   const NodeTest& passable, int depth) const;
  /// `tensor` and the tensors that it is computed from by at most `depth` passable nodes, nearest first.
  [[nodiscard]] std::vector<std::string> sources(const std::string& tensor, const NodeTest& passable, int depth) const;

 private:
  void add(const Graph& graph);

  std::vector<const Node*> nodes_;
  std::unordered_map<std::string, size_t> writers_;
  std::unordered_map<std::string, const Weight*> weights_;
  std::unordered_map<std::string, std::vector<Read>> reads_;
};

/// `graph` with each of `tensors`, which are of its outermost scope, as a further output.
Graph with_outputs(Graph graph, const std::vector<Port>& tensors);

/// The part of the source model that a node was exported from, as "encoder.layer.3.output"; empty if it does not say.
std::string source_module(const Node& node);

}  // namespace halfwise
