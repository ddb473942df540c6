// A norm takes in the sum before it, and a norm or a GELU the bias before that.
#include "ops/schema.h"
#include "rewrite/fused/fusion.h"

namespace halfwise {
namespace {

/// A vector that is added along the last axis: input `index` of an Add or a Gemm.
struct AddedBias {
  Node* node;
  size_t index;
};

/// The bias that was last added to `tensor`, if only that tensor has it.
std::optional<AddedBias> find_bias(const Editor& editor, const std::string& tensor) {
  const Dims shape = editor.range(tensor).shape;
  Node* node = editor.writer(tensor);
  const auto is_bias = [&](size_t index) {
    const Tensor* weight = index < node->inputs.size() ? editor.constant(node->inputs[index]) : nullptr;
    return weight != nullptr && weight->shape() == Dims{shape.back()};
  };
  if (node == nullptr || shape.empty()) return std::nullopt;
  for (const size_t index : {1, 0}) {
    if (node->is("Add") && is_bias(index) && editor.range(node->inputs[1 - index]).shape == shape)
      return AddedBias{node, index};
  }
  // A Gemm takes matrices, so views follow it.
  const auto keeps_rows = [&] {
    const Dims order = node->get<Dims>("perm", {});
    const Dims before = editor.range(node->inputs[0]).shape;
    return node->is("Reshape") ? !before.empty() && before.back() == shape.back()
                               : node->is("Transpose") && !order.empty() && order.back() == rank_of(order) - 1;
  };
  while (node != nullptr && !node->inputs.empty() && keeps_rows() && editor.is_private(node->inputs[0]))
    node = editor.writer(node->inputs[0]);
  if (node != nullptr && node->is("Gemm") && is_bias(2) && node->get("beta", 1.0F) == 1) return AddedBias{node, 2};
  return std::nullopt;
}

/// Has input `input` of `fused` come without its bias, which becomes input `place`.
void take_bias(Editor& editor, Node& fused, size_t input, size_t place, const AddedBias& bias) {
  editor.set_input(fused, place, bias.node->inputs[bias.index]);
  if (bias.node->is("Gemm")) {
    editor.set_inputs(*bias.node, {bias.node->inputs[0], bias.node->inputs[1]});
  } else {
    editor.set_input(fused, input, std::string(bias.node->inputs[1 - bias.index]));
  }
}

void fuse_gelu(Editor& editor, Node& last) {
  const std::optional<Spelled> gelu = spelled_as(editor, last, "Gelu");
  if (!gelu) return;
  const std::string input = gelu->node.inputs[0];
  const bool is_own = !editor.escapes(input) && editor.readers(input).size() == gelu->reads;
  const std::optional<AddedBias> bias = is_own ? find_bias(editor, input) : std::nullopt;
  // The runtime moves layouts through a convolution's activation only while that is made of standard operators.
  if (!bias && (last.is("Gelu") || editor.range(input).shape.size() > 3)) return;
  const bool is_fast = gelu->node.get<std::string>("approximate", "none") == "tanh";
  const std::string op = is_fast ? "FastGelu" : bias ? "BiasGelu" : "Gelu";
  if (!decide_fusion(editor, last, op)) return;
  editor.replace(last, {op, {input}, {}, {}, {}, std::string(kOnnxRuntimeDomain)});
  if (bias) take_bias(editor, last, 0, 1, *bias);
}

bool fuse_norm(Fusion& fusion, Node& last, bool centres) {
  Editor& editor = fusion.editor;
  const std::optional<Spelled> norm = spelled_as(editor, last, centres ? "LayerNormalization" : "RMSNormalization");
  Node* sum = norm ? editor.writer(norm->node.inputs[0]) : nullptr;
  if (sum == nullptr || !sum->is("Add") || last.outputs.size() > 1) return false;
  const Dims shape = editor.range(sum->id()).shape;
  const int64_t axis = norm->node.get<int64_t>("axis", -1);
  if (shape.size() != 3 || (axis != -1 && axis != 2)) return false;
  const auto axes = fusion.probes.axes(sum->id());
  const auto is_whole = [&](const std::string& term) { return fusion.probes.axes(term) == axes; };
  const auto is_row = [&](const NamedTensor& weight) { return weight.tensor.shape() == Dims{shape[2]}; };
  if (!axes || !std::ranges::all_of(sum->inputs, is_whole) || !std::ranges::all_of(norm->weights, is_row)) return false;
  const std::string op = centres ? "SkipLayerNormalization" : "SkipSimplifiedLayerNormalization";
  if (!decide_fusion(editor, last, op)) return false;

  std::vector<std::string> inputs = sum->inputs;
  const auto bias_of = [&](const std::string& term) {
    return editor.is_private(term) ? find_bias(editor, term) : std::nullopt;
  };
  if (!bias_of(inputs[0]) && bias_of(inputs[1])) std::swap(inputs[0], inputs[1]);
  const std::optional<AddedBias> bias = bias_of(inputs[0]);
  for (const auto& [name, tensor] : norm->weights)
    inputs.push_back(editor.constant(name) != nullptr ? name : editor.add_weight(name, tensor));
  const bool sum_is_read = editor.escapes(sum->id()) || editor.readers(sum->id()).size() > norm->reads;
  editor.replace(
      last, {op, inputs, {}, {{"epsilon", norm->node.get("epsilon", 1e-5F)}}, {}, std::string(kOnnxRuntimeDomain)});
  if (sum_is_read) editor.take_output(last, 3, *sum);
  if (bias) take_bias(editor, last, 0, centres ? 4 : 3, *bias);
  return true;
}

}  // namespace

void fuse_gelus(Editor& editor) {
  if (!can_write(editor.context(), "BiasGelu")) return;
  for (Node* node : editor.nodes()) {
    if (editor.is_open(*node)) fuse_gelu(editor, *node);
  }
}

void fuse_skip_norms(Fusion& fusion) {
  const std::vector<Node*> nodes = fusion.editor.nodes();
  // From the end, so that a norm is found with its bias.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (fusion.editor.is_open(**node) && !fuse_norm(fusion, **node, true)) fuse_norm(fusion, **node, false);
  }
}

}  // namespace halfwise
