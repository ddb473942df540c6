// A MatMul of a column by a row is a Mul. Rotary embeddings multiply positions so, and TF32 would round those from
// 2,049 on.
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

/// Whether the axis that is `from_end` before the last has one element at any size of the inputs.
bool has_unit_axis(const Editor& editor, const std::string& tensor, int64_t from_end) {
  if (const Tensor* weight = editor.constant(tensor))
    return std::ssize(weight->shape()) > 1 && weight->shape().rbegin()[from_end] == 1;
  const Node* writer = editor.any_writer(tensor);
  if (writer != nullptr && writer->is("Cast")) return has_unit_axis(editor, writer->inputs[0], from_end);
  if (writer == nullptr || !writer->is("Unsqueeze")) return false;
  const Tensor* given = writer->inputs.size() > 1 ? editor.constant(writer->inputs[1]) : nullptr;
  const Dims axes = given != nullptr ? given->to_ints() : writer->get("axes", Dims());
  const int64_t rank = rank_of(editor.range(tensor).shape);
  return std::ranges::any_of(axes,
                             [&](int64_t axis) { return (axis < 0 ? axis + rank : axis) == rank - 1 - from_end; });
}

}  // namespace

void multiply_outer_products(Editor& editor) {
  const auto is_matrix = [&](const std::string& tensor) {
    const Tensor* weight = editor.constant(tensor);
    return (weight != nullptr ? weight->shape() : editor.range(tensor).shape).size() > 1;
  };
  for (Node* node : editor.nodes()) {
    if (!editor.is_open(*node) || !node->is("MatMul") || !std::ranges::all_of(node->inputs, is_matrix)) continue;
    if ((has_unit_axis(editor, node->inputs[0], 0) || has_unit_axis(editor, node->inputs[1], 1)) &&
        editor.decide({Repair::Kind::kOuterProduct, node->id()}, true))
      editor.replace(*node, {"Mul", node->inputs, {}});
  }
}

}  // namespace halfwise
