// What the repairs share: one scope of a graph that can be changed in place.
#pragma once

#include <list>
#include <unordered_map>

#include "rewrite/repair/repairs.h"

namespace halfwise {

/// What lasts from one scope to the next.
struct EditContext {
  const RepairOptions& options;
  const Devices& devices;
  Ranges ranges;
  NameSource names;
  int64_t opset;         // that the model's nodes are written for
  int64_t needed_opset;  // by the nodes that were added
  std::vector<Repair> edits;
  /// The tensors that carry a softened mask which was large enough to swallow any score, and its new magnitude.
  std::map<std::string, double> swallowing_masks = {};
};

/// A Node pointer stays valid for the editor's life. A removed node has an empty operator, and so matches nothing.
class Editor {
 public:
  Editor(const Graph& graph, const Editor* outer, EditContext& context);

  [[nodiscard]] Graph graph() const;
  [[nodiscard]] EditContext& context() const { return context_; }
  /// The nodes as they are now, in order.
  [[nodiscard]] std::vector<Node*> nodes();

  /// Whether a repair may change the node: it has run, its result is FP32, and the user has not spoken for it.
  [[nodiscard]] bool is_open(const Node& node) const;
  /// Whether it is a Mul that scale_input() or scale_output() made.
  [[nodiscard]] bool is_added(const Node& node) const { return added_.contains(&node); }
  /// Null unless the writer is in this scope, and open.
  [[nodiscard]] Node* writer(const std::string& tensor) const;
  /// Null unless the writer is in this scope.
  [[nodiscard]] Node* any_writer(const std::string& tensor) const;
  /// Whether the tensor is an input, a weight or the output of a node of this scope.
  [[nodiscard]] bool defines(const std::string& tensor) const;
  /// The nodes that read its values, which Shape and Size do not. One that reads it twice is there twice.
  [[nodiscard]] std::vector<Node*> readers(const std::string& tensor) const;
  /// Whether it is an output of the scope, or a nested scope reads it.
  [[nodiscard]] bool escapes(const std::string& tensor) const { return escaping_.contains(tensor); }
  /// Whether one node reads its values, once, and nothing else does.
  [[nodiscard]] bool is_private(const std::string& tensor) const;

  /// Null unless the tensor is a weight of this scope or an outer one.
  [[nodiscard]] const Tensor* constant(const std::string& tensor) const;
  /// The value of an FP32 weight with one element.
  [[nodiscard]] std::optional<double> scalar(const std::string& tensor) const;
  [[nodiscard]] TensorRange range(const std::string& tensor) const;
  /// Whether a magnitude is within the headroom of overflow.
  [[nodiscard]] bool is_too_large(double magnitude) const;
  [[nodiscard]] bool overflows(const std::string& tensor) const { return is_too_large(range(tensor).largest); }

  /// Records `edit` if it is to be made: if it `helps` or, under a script, if that has it. The result has the value to
  /// use.
  std::optional<Repair> decide(Repair edit, bool helps);

  /// Adds a weight with a new name like `hint`, and returns that name.
  std::string add_weight(const std::string& hint, Tensor tensor);
  Node& insert(const Node& before, Node node);
  /// Inserts `node` with new names like `hint`, and returns that of its output.
  std::string add(const Node& before, const std::string& hint, Node node);
  /// Gives `node` the operator, the attributes and the inputs of `other`.
  void replace(Node& node, Node other);
  /// Removes `source`, whose output becomes output `index` of `node`. The nodes may then be out of order.
  void take_output(Node& node, size_t index, Node& source);
  /// Removes a node, and gives the name of each output to a weight.
  void replace_by_weights(Node& node, const std::vector<Tensor>& values);
  void set_inputs(Node& node, std::vector<std::string> inputs);
  void set_input(Node& node, size_t index, const std::string& tensor);
  /// Has the node read a new weight, which is named after the one that it replaces. A product may so get a bias.
  void change_weight(Node& node, size_t index, Tensor weight);
  /// Has the node read an input times `factor`: through a scaled copy of a weight, or else a Mul.
  void scale_input(Node& node, size_t index, double factor);
  /// Has the node write under a new name, and a Mul by `factor` write what it wrote.
  void scale_output(Node& node, double factor);
  /// Removes `node`, and has the writer of its private input `index` write its output.
  void bypass(Node& node, size_t index);
  /// Removes `node`, and has its readers read `tensor`. Its output must not escape.
  void forward(Node& node, const std::string& tensor);

  /// The outputs of `nodes` at `opset`, on the CPU. They may read `inputs` and weights.
  [[nodiscard]] std::vector<Tensor> evaluate(std::vector<Node> nodes, int64_t opset,
                                             const std::vector<NamedTensor>& inputs) const;

 private:
  using Place = std::list<Node>::iterator;

  void link(Place node);
  Place add_mul(Place before, const std::string& input, double factor, const std::string& output);
  void remove(Node& node);
  void remove_if_unread(const std::string& tensor);

  const Editor* outer_;
  EditContext& context_;
  Graph shell_;  // without its nodes
  std::list<Node> nodes_;
  std::unordered_map<const Node*, Place> places_;
  std::unordered_map<std::string, Node*> writers_;
  std::unordered_map<std::string, std::vector<Node*>> reads_;
  std::unordered_map<std::string, Tensor> weights_;
  std::unordered_set<std::string> escaping_;
  std::unordered_set<const Node*> added_;
};

/// Each element of an FP32 tensor times `factor`, rounded once.
Tensor scaled(const Tensor& tensor, double factor);
/// A Conv, ConvTranspose, MatMul or Gemm. Input 1 is its weights, and any input 2 its bias.
bool is_matmul_or_conv(const Node& node);
inline bool has_bias(const Node& product) { return product.inputs.size() > 2 && !product.inputs[2].empty(); }
/// Whether the node's outputs are scaled by whatever positive factor all such inputs are.
bool carries_scale(const Node& node, size_t input);

/// A standard operator that one node or several compute.
struct Spelled {
  Node node;                         // with only its first input
  std::vector<NamedTensor> weights;  // its others
  size_t reads = 1;                  // of the first, by those nodes
};
/// The `op` that ends in `last`, if it is one that fuse_operators knows and has constant weights.
std::optional<Spelled> spelled_as(const Editor& editor, const Node& last, std::string_view op);

/// In FP32, a score that is added to a mask of this magnitude leaves no trace.
constexpr double kSwallowingMask = 1e8;
/// The same as `tensor`, but with any scores that a softened mask hides swallowed, as they were.
std::string with_hidden_scores_levelled(Editor& editor, const Node& before, const std::string& tensor);

// The repairs, in the order that they are made.
void tidy(Editor& editor);
void fuse_operators(Editor& editor);
void soften_masks(Editor& editor);
void multiply_outer_products(Editor& editor);
void scale_queries(Editor& editor);
void rescale(Editor& editor);
void fold_scales(Editor& editor);
void balance_channels(Editor& editor);
void level_hidden_scores(Editor& editor);
void equalize_channels(Editor& editor);

}  // namespace halfwise
