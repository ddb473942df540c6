// An ONNX model as plain values. Copies are cheap: they share the weights.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace halfwise {

struct Graph;

/// A serialized AttributeProto of a kind that halfwise only carries along.
struct OpaqueAttribute {
  std::string bytes;
};

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::shared_ptr<const Graph>, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, OpaqueAttribute>;

struct Node {
  std::string op;
  std::vector<std::string> inputs;   // "" marks an omitted optional input
  std::vector<std::string> outputs;  // likewise
  std::map<std::string, Attribute, std::less<>> attributes = {};
  std::string name = {};
  std::string domain = {};  // "" is the default ONNX domain
  std::string extras = {};  // the serialized rest of the NodeProto: its doc string and metadata

  /// The first output. It is unique in the model, so it identifies the node, as its name may not.
  [[nodiscard]] const std::string& id() const;
  [[nodiscard]] bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }

  [[nodiscard]] bool is_any(std::initializer_list<std::string_view> standard_ops) const {
    return std::ranges::any_of(standard_ops, [this](std::string_view one) { return is(one); });
  }

  /// The attribute if it is present and of this kind, else null.
  template <class T>
  [[nodiscard]] const T* find(std::string_view attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }

  template <class T>
  [[nodiscard]] T get(std::string_view attribute, T fallback) const {
    const T* found = find<T>(attribute);
    return found != nullptr ? *found : fallback;
  }

  [[nodiscard]] std::vector<const Graph*> subgraphs() const;
  /// The inputs, and the outer tensors that the subgraphs read.
  [[nodiscard]] std::vector<std::string> reads() const;
  /// For messages: "Conv 'stem/conv'".
  [[nodiscard]] std::string label() const;
};

/// One axis of a declared shape: a fixed size, or a dynamic one that may have a name.
struct Axis {
  std::optional<int64_t> size;
  std::string name;
};

/// An input or output of a graph.
struct Port {
  std::string name;
  DType dtype = DType::kUndefined;
  std::optional<std::vector<Axis>> shape = {};
  std::string extras = {};  // the serialized ValueInfoProto that it was read from, which is what is written

  /// "[batch, 3, 224, 224]".
  [[nodiscard]] std::string shape_text() const;
};

/// An initializer, or the value of a Constant node.
struct Weight {
  std::string name;
  Tensor tensor;
  std::optional<std::string> constant_node = {};  // the node's name, if it came from one
};

struct Graph {
  std::string name;
  std::vector<Port> inputs;  // without those that have an initializer
  std::vector<Port> outputs;
  std::vector<Weight> weights;
  std::vector<Node> nodes;  // in topological order
  std::string extras;       // the serialized rest of the GraphProto
};

/// Every tensor name is defined once in the whole model, subgraphs included.
struct Model {
  Graph graph;
  std::map<std::string, int64_t> opsets;  // by domain
  int64_t ir_version = 0;
  std::string extras;  // the serialized rest of the ModelProto: producer, metadata
  /// The external data of the file that it was read from.
  std::vector<std::filesystem::path> data_files = {};

  /// The version of the default domain.
  [[nodiscard]] int64_t opset() const;
};

/// Visits `graph` and every graph nested in it, outermost first.
void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit);
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

/// Replaces each subgraph of `node` by what `rewrite` makes of it.
void rewrite_subgraphs(Node& node, const std::function<Graph(const Graph&)>& rewrite);

/// Removes the nodes and weights that no output depends on, at every depth.
void remove_unused(Graph& graph);

/// Hands out names that no tensor or node of a graph has.
class NameSource {
 public:
  explicit NameSource(const Graph& graph);
  std::string fresh(const std::string& wanted);

 private:
  std::unordered_set<std::string> taken_;
};

}  // namespace halfwise
