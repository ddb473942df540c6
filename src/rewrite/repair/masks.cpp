// Attention masks that only stand for "very large", and that 16 bits cannot hold.
#include <algorithm>
#include <cmath>

#include "ops/schema.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

/// Far below real scores, with room for two masks to be added.
constexpr double kMask = 1.5e4;
constexpr double kLargestScore = 2500;

bool reads_as_attention_bias(const Node& node, const std::string& tensor) {
  const std::optional<size_t> index = attention_bias_input(node);
  return index && *index < node.inputs.size() && node.inputs[*index] == tensor;
}

/// The tensors that a mask flows through from `first` on, if it reaches nothing but softmaxes. One that
/// `swallows` scores must reach a Softmax node, since nothing can be put inside an attention operator.
std::optional<std::vector<Node*>> path_to_softmax(const Editor& editor, Node& first, bool swallows) {
  std::vector<Node*> path = {&first};
  for (size_t next = 0; next < path.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
    const Node& node = *path[next];
    const bool passes = node.is_any({"Mul", "ConstantOfShape"}) || carries_scale(node, node.is("Where") ? 1 : 0);
    if (!passes || node.outputs.size() != 1 || editor.escapes(node.id())) return std::nullopt;
    for (Node* reader : editor.readers(node.id())) {
      if (!reader->is("Softmax") && (swallows || !reads_as_attention_bias(*reader, node.id())) &&
          std::ranges::count(path, reader) == 0)
        path.push_back(reader);
    }
  }
  return path;
}

/// The largest magnitude that is added to a mask on its path, other masks aside.
double largest_score(const Editor& editor, const std::vector<Node*>& path) {
  double largest = 0;
  for (const Node* node : path) {
    for (const std::string& input : node->inputs) {
      const Node* writer = editor.writer(input);
      const double size = editor.range(input).largest;
      if (std::ranges::count(path, writer) == 0 && size < kSwallowingMask && std::fmod(size, kMask) != 0)
        largest = std::max(largest, size);
    }
  }
  return largest;
}

/// `weight` with a mask's magnitude in place of each finite one that is too large. Nothing if it has none.
std::optional<Tensor> softened(const Editor& editor, const Tensor* weight, double mask) {
  const auto is_huge = [&](float value) { return std::isfinite(value) && editor.is_too_large(std::abs(value)); };
  if (weight == nullptr || weight->dtype() != DType::kF32 || std::ranges::none_of(weight->elements<float>(), is_huge))
    return std::nullopt;
  Tensor result(DType::kF32, weight->shape());
  std::ranges::transform(weight->elements<float>(), result.elements<float>().begin(), [&](float value) {
    return is_huge(value) ? std::copysign(static_cast<float>(mask), value) : value;
  });
  return result;
}

void soften_mask(Editor& editor, Node& node, size_t index) {
  const bool fills = node.is("ConstantOfShape");
  const Tensor* weight = fills ? node.find<Tensor>("value") : editor.constant(node.inputs[index]);
  // A mask that no sample set does not show in the result. Large weights are read only if it does.
  if (weight == nullptr || (weight->size() != 1 && !editor.overflows(node.id()))) return;
  if (!softened(editor, weight, kMask)) return;
  const bool swallows = std::ranges::any_of(weight->elements<float>(), [](float value) {
    return std::isfinite(value) && std::abs(value) >= kSwallowingMask;
  });
  const std::optional<std::vector<Node*>> path = path_to_softmax(editor, node, swallows);
  if (!path) return;
  const double scores = largest_score(editor, *path);
  const std::optional<Repair> edit = editor.decide({Repair::Kind::kMask, node.id(), kMask}, scores < kLargestScore);
  if (!edit) return;
  Tensor mask = *softened(editor, weight, edit->value);
  if (fills) {
    node.attributes["value"] = std::move(mask);
  } else {
    editor.change_weight(node, index, std::move(mask));
    if (swallows) editor.context().swallowing_masks[node.inputs[index]] = edit->value;
  }
  for (const Node* step : *path) {
    double& largest = editor.context().ranges[step->id()].largest;
    largest = std::min(largest, edit->value);
    if (swallows) editor.context().swallowing_masks[step->id()] = edit->value;
  }
}

/// Of the sums that a tensor comes from, the most operands of one that carry such a mask.
int64_t most_masks_added(const Editor& editor, const std::string& tensor) {
  const auto& masks = editor.context().swallowing_masks;
  const Node* writer = editor.any_writer(tensor);
  if (writer == nullptr || !masks.contains(tensor)) return 0;
  int64_t most = 0;
  for (const std::string& input : writer->inputs) most = std::max(most, most_masks_added(editor, input));
  if (!writer->is_any({"Add", "Sub", "Sum"})) return most;
  return std::max(
      most, std::ranges::count_if(writer->inputs, [&](const std::string& input) { return masks.contains(input); }));
}

}  // namespace

void soften_masks(Editor& editor) {
  for (Node* node : editor.nodes()) {
    for (size_t index = 0; editor.is_open(*node) && index < node->inputs.size(); ++index)
      soften_mask(editor, *node, index);
  }
}

/// A query that sees no key then attends to all of them equally, as it did. One that two masks hide from it stays
/// lower.
std::string with_hidden_scores_levelled(Editor& editor, const Node& before, const std::string& tensor) {
  const int64_t masks = most_masks_added(editor, tensor);
  if (masks == 0) return tensor;
  const std::string hint = tensor + "_levelled";
  const double mask = editor.context().swallowing_masks.at(tensor);
  const auto level = [&](double times) {
    return editor.add_weight(hint + "_limit", Tensor::scalar(-times * mask, DType::kF32));
  };
  const auto add = [&](Node node) { return editor.add(before, hint, std::move(node)); };
  const std::string levelled = add({"Max", {tensor, level(2.0 / 3)}, {}});
  return masks == 1 ? levelled : add({"Where", {add({"Less", {tensor, level(1.5)}, {}}), tensor, levelled}, {}});
}

void level_hidden_scores(Editor& editor) {
  for (Node* node : editor.nodes()) {
    if (node->is("Softmax")) editor.set_input(*node, 0, with_hidden_scores_levelled(editor, *node, node->inputs[0]));
  }
}

}  // namespace halfwise
