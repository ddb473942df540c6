// Clears away what hides patterns and weights from the other repairs. No value changes.
#include <algorithm>

#include "ops/schema.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

/// Whether the node follows from weights alone, and storing its result makes the file little larger.
bool is_foldable(const Editor& editor, const Node& node) {
  constexpr int64_t kSmall = 1 << 16;
  int64_t freed = 0;
  for (const std::string& input : node.inputs) {
    if (input.empty()) continue;
    const Tensor* weight = editor.constant(input);
    if (weight == nullptr) return false;
    if (weight->dtype() == DType::kF32 && editor.is_private(input)) freed += weight->size();
  }
  int64_t added = 0;
  for (const std::string& output : node.outputs) {
    if (!editor.range(output).is_fp32 || editor.escapes(output)) return false;
    added += element_count(editor.range(output).shape);
  }
  return added <= freed + kSmall && !node.inputs.empty() && !is_random(node) &&
         !node.is_any({"DequantizeLinear", "DequantizePacked"});
}

}  // namespace

void tidy(Editor& editor) {
  for (Node* node : editor.nodes()) {
    if (!editor.is_open(*node) || node->inputs.empty()) continue;
    const std::string input = node->inputs[0];
    const Tensor* weight = editor.constant(input);
    const bool from_fp32 = weight != nullptr ? weight->dtype() == DType::kF32 : editor.range(input).is_fp32;
    const bool copies = node->is_any({"Cast", "CastLike"}) || (node->is("Identity") && weight != nullptr);
    if (copies && from_fp32 && !editor.escapes(node->id())) {
      editor.forward(*node, input);
    } else if (is_foldable(editor, *node)) {
      editor.replace_by_weights(*node, editor.evaluate({*node}, editor.context().opset, {}));
    } else if (node->is_any({"Softmax", "LogSoftmax", "Hardmax"}) && editor.context().opset >= 11 &&
               editor.context().opset < 13 &&
               node->get<int64_t>("axis", 1) == rank_of(editor.range(node->id()).shape) - 1) {
      node->attributes["axis"] = int64_t{-1};  // which means the same at every opset
    }
  }
}

}  // namespace halfwise
