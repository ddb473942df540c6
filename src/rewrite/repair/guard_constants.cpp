// Constants that only stand for "very large" or "very small", and that 16 bits cannot hold.
#include <algorithm>
#include <cmath>

#include "ops/schema.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

/// Far below real scores, with room for several masks to be added.
constexpr double kMask = 1e4;

bool reads_as_attention_bias(const Node& node, const std::string& tensor) {
  const std::optional<size_t> index = attention_bias_input(node);
  return index && *index < node.inputs.size() && node.inputs[*index] == tensor;
}

/// The tensors that a mask flows through from `first` on, if it reaches nothing but softmaxes.
std::optional<std::vector<Node*>> path_to_softmax(const Editor& editor, Node& first) {
  std::vector<Node*> path = {&first};
  for (size_t next = 0; next < path.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
    const Node& node = *path[next];
    const bool passes = node.is_any({"Mul", "ConstantOfShape"}) || carries_scale(node, node.is("Where") ? 1 : 0);
    if (!passes || node.outputs.size() != 1 || editor.escapes(node.id())) return std::nullopt;
    for (Node* reader : editor.readers(node.id())) {
      if (!reader->is("Softmax") && !reads_as_attention_bias(*reader, node.id()) &&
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
      if (std::ranges::count(path, writer) == 0 && size < 1e8 && size != kMask) largest = std::max(largest, size);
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
  const std::optional<std::vector<Node*>> path =
      softened(editor, weight, kMask) ? path_to_softmax(editor, node) : std::nullopt;
  if (!path) return;
  const double scores = largest_score(editor, *path);
  const std::optional<Repair> edit = editor.decide({Repair::Kind::kMask, node.id(), kMask}, 4 * scores < kMask);
  if (!edit) return;
  Tensor mask = *softened(editor, weight, edit->value);
  if (fills) {
    node.attributes["value"] = std::move(mask);
  } else {
    editor.change_weight(node, index, std::move(mask));
  }
  for (const Node* step : *path) {
    double& largest = editor.context().ranges[step->id()].largest;
    largest = std::min(largest, edit->value);
  }
}

}  // namespace

void soften_masks(Editor& editor) {
  for (Node* node : editor.nodes()) {
    for (size_t index = 0; editor.is_open(*node) && index < node->inputs.size(); ++index)
      soften_mask(editor, *node, index);
  }
}

/// An epsilon is raised only as far as it stays negligible beside the smallest value that it met.
void raise_epsilons(Editor& editor) {
  const Format& format = editor.context().options.format;
  for (Node* node : editor.nodes()) {
    if (!editor.is_open(*node) || !node->is_any({"Add", "Max", "Clip"}) || node->inputs.size() < 2) continue;
    const size_t index = editor.scalar(node->inputs[1]) || node->is("Clip") ? 1 : 0;
    const double epsilon = editor.scalar(node->inputs[index]).value_or(0);
    if (epsilon <= 0 || epsilon >= format.smallest_normal) continue;
    const double negligible = editor.range(node->inputs[1 - index]).floor() * (node->is("Add") ? 0x1p-14 : 0x1p-4);
    const double raised =
        negligible > 0 ? std::min<double>(std::exp2(std::floor(std::log2(negligible))), format.smallest_normal) : 0;
    const bool helps = epsilon < format.smallest() && raised >= format.smallest();
    if (const std::optional<Repair> edit = editor.decide({Repair::Kind::kEpsilon, node->id(), raised}, helps)) {
      const Tensor value =
          Tensor::scalar(edit->value, DType::kF32).reshaped(editor.constant(node->inputs[index])->shape());
      editor.change_weight(*node, index, value);
    }
  }
}

}  // namespace halfwise
