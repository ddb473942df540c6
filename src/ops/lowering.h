#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "ops/types.h"
#include "program/builder.h"

namespace halfwise {

/// Throws InputError, naming them all, if the model has foreign operators and there is no runtime for them.
void check_operators(const Model& model);

/// A tensor inside a node that real kernels store in the node's own type, and so round.
struct InnerTensor {
  Value value;
  bool is_scores = false;  // of attention
};

/// One execution of a node. A node in a branch that is not taken has none, and one in a loop has many.
struct Visit {
  const Node* node;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  ValueId begin;  // its instructions are those from `begin` up to, not including, `end`
  ValueId end;
  int repeat = 0;  // how often the node ran before
  std::vector<InnerTensor> inner = {};
};

/// Turns the path that a model takes on the builder's inputs into instructions.
/// Each node computes unrounded, and each of its outputs is then rounded once, to the type that the graph gives it.
class Lowering {
 public:
  Lowering(const Model& model, const Types& types, Builder& builder, Numerics numerics)
      : model_(model), types_(types), builder_(builder), numerics_(numerics) {}

  /// From now on, each node reads each computed float through a view of its own, which so has an adjoint of its own.
  void separate_reads() { separate_reads_ = true; }

  /// Lowers the model and returns its outputs.
  std::vector<Value> lower_model();
  /// Lowers one run of a subgraph.
  std::vector<Value> lower_graph(const Graph& graph, const std::vector<Value>& inputs);
  /// Lowers a visit's node on any values of the right shapes. With `as_fp16`, it rounds inside as an FP16 node does
  /// under those numerics.
  std::vector<Value> lower_node(const Visit& visit, const std::vector<Value>& inputs, Numerics as_fp16 = {});

  void note_inner(InnerTensor tensor) { inner_.push_back(tensor); }

  /// A sequence, or an optional with one element or none. Its Value is an empty tensor that stands for it.
  struct Container {
    std::vector<Value> elements;
    bool is_optional = false;
  };
  Value contain(Container container);
  /// Null if the value is an ordinary tensor.
  [[nodiscard]] const Container* container(Value value) const;

  [[nodiscard]] const std::vector<Visit>& visits() const { return visits_; }
  [[nodiscard]] Builder& builder() const { return builder_; }
  [[nodiscard]] const Types& types() const { return types_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] Numerics numerics() const { return numerics_; }

 private:
  std::vector<Value> read_inputs(const Node& node);
  void truncate_sums(Visit& visit);

  const Model& model_;
  const Types& types_;
  Builder& builder_;
  Numerics numerics_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<ValueId, Container> containers_;
  std::unordered_map<const Node*, int> repeats_;
  std::unordered_map<const Graph*, int64_t> runs_;
  std::vector<Visit> visits_;
  std::vector<InnerTensor> inner_;  // of the node that is being lowered
  bool separate_reads_ = false;
};

}  // namespace halfwise
