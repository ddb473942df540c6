// Folds constant scales and shifts into the weights beside them, so that fewer values are rounded.
#include <algorithm>
#include <cmath>

#include "rewrite/weight_channels.h"
#include "tensor/format_fit.h"

namespace halfwise {
namespace {

/// y = x * scale + shift, where x is input `data`. Each has one value, or one for each index of `axis`.
struct Affine {
  size_t data = 0;
  int64_t axis = 1;
  std::vector<double> scale = {1};
  std::vector<double> shift = {0};

  [[nodiscard]] bool only_scales() const { return shift == std::vector{0.0}; }
  [[nodiscard]] size_t size() const { return std::max(scale.size(), shift.size()); }
};

double at(const std::vector<double>& values, int64_t index) { return values[values.size() == 1 ? 0 : index]; }

std::optional<Affine> of_batch_norm(const Editor& editor, const Node& node) {
  std::vector<std::vector<double>> given;
  for (size_t index = 1; index < 5; ++index) {
    const Tensor* weight = editor.constant(node.inputs[index]);
    if (weight == nullptr || weight->shape().size() != 1 || node.outputs.size() > 1) return std::nullopt;
    given.push_back(weight->to_doubles());
  }
  Affine affine{0, 1, given[0], given[1]};
  for (size_t channel = 0; channel < affine.size(); ++channel) {
    affine.scale[channel] /= std::sqrt(given[3][channel] + node.get("epsilon", 1e-5F));
    affine.shift[channel] -= given[2][channel] * affine.scale[channel];
  }
  return affine;
}

std::optional<Affine> affine_of(const Editor& editor, const Node& node) {
  if (!editor.is_open(node)) return std::nullopt;
  if (node.is("BatchNormalization")) return of_batch_norm(editor, node);
  if (!node.is_any({"Mul", "Div", "Add", "Sub"})) return std::nullopt;
  Affine affine{.data = editor.constant(node.inputs[1]) != nullptr ? size_t{0} : 1};
  const Tensor* weight = editor.constant(node.inputs[1 - affine.data]);
  const Dims shape = editor.range(node.inputs[affine.data]).shape;
  if (weight == nullptr || (affine.data == 1 && node.is_any({"Div", "Sub"})) || shape != editor.range(node.id()).shape)
    return std::nullopt;
  if (weight->size() > 1) {
    const auto along = std::ranges::find(weight->shape(), weight->size());
    if (along == weight->shape().end()) return std::nullopt;
    affine.axis = rank_of(shape) - (weight->shape().end() - along);
  }
  std::vector<double> values = weight->to_doubles();
  for (double& value : values) value = node.is("Div") ? 1 / value : (node.is("Sub") ? -value : value);
  if (values.empty() || !std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    return std::nullopt;
  (node.is_any({"Mul", "Div"}) ? affine.scale : affine.shift) = values;
  return affine;
}

/// Changes to weights that together leave the result as it was.
class Folding {
 public:
  explicit Folding(Editor& editor) : editor_(editor) {}

  void change(Node& node, size_t index, Tensor weight) { changes_.push_back({&node, index, std::move(weight)}); }

  /// Makes the changes, unless some weight would then round worse.
  bool commit(Repair::Kind kind, const Node& folded, bool needed) {
    const RepairOptions& options = editor_.context().options;
    const bool helps = (options.digits || needed) && std::ranges::all_of(changes_, [&](const Change& change) {
                         if (change.index != 1 || !is_matmul_or_conv(*change.node))
                           return measure_fit(change.weight, options.format).overflowing == 0;
                         return rounds_well(*editor_.constant(change.node->inputs[1]), change.weight, options.format,
                                            !editor_.overflows(change.node->id()));
                       });
    if (!editor_.decide({kind, folded.id(), 0, folded.op}, helps)) return false;
    for (auto& [node, index, weight] : changes_) editor_.change_weight(*node, index, std::move(weight));
    return true;
  }

 private:
  struct Change {
    Node* node;
    size_t index;
    Tensor weight;
  };
  Editor& editor_;
  std::vector<Change> changes_;
};

/// Has a product compute `affine` of its result. A MatMul has no bias, and so takes no shift.
bool absorb_in_product(const Editor& editor, Node& product, const Affine& affine, Folding& folding) {
  const std::optional<Filters> filters = Filters::of(editor, &product);
  if (!filters || (affine.size() > 1 &&
                   (affine.axis != filters->axis() || static_cast<int64_t>(affine.size()) != filters->channels())))
    return false;
  if (has_bias(product) || !affine.only_scales()) {
    std::optional<std::vector<double>> bias = bias_of(editor, product, filters->channels());
    if (product.is("MatMul") || !bias) return false;
    for (int64_t channel = 0; channel < filters->channels(); ++channel)
      (*bias)[channel] = (*bias)[channel] * at(affine.scale, channel) + at(affine.shift, channel);
    folding.change(product, 2, Tensor::of_doubles(*bias, {filters->channels()}).converted(DType::kF32));
  }
  if (affine.scale != std::vector{1.0}) folding.change(product, 1, filters->outputs_times(affine.scale));
  return true;
}

/// Has the nodes that lead to `tensor` compute `affine` of it. `passed` gets the tensors that change on the way.
bool absorb_upstream(const Editor& editor, const std::string& tensor, const Affine& affine, Folding& folding,
                     std::vector<std::string>& passed) {
  Node* writer = editor.is_private(tensor) ? editor.writer(tensor) : nullptr;
  if (writer == nullptr) return false;
  passed.push_back(tensor);
  if (is_matmul_or_conv(*writer)) return absorb_in_product(editor, *writer, affine, folding);
  if (affine.size() > 1 || !affine.only_scales()) return false;
  if (writer->is_any({"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"}))
    return absorb_upstream(editor, writer->inputs[0], affine, folding, passed);
  const std::optional<Affine> before = writer->is("BatchNormalization") ? std::nullopt : affine_of(editor, *writer);
  if (!before) return false;
  const size_t constant = 1 - before->data;
  folding.change(
      *writer, constant,
      scaled(*editor.constant(writer->inputs[constant]), writer->is("Div") ? 1 / affine.scale[0] : affine.scale[0]));
  return writer->is_any({"Mul", "Div"}) ||
         absorb_upstream(editor, writer->inputs[before->data], affine, folding, passed);
}

/// Has the products that read `tensor`, perhaps through shifts, make up for its being divided by `scale`.
bool absorb_downstream(const Editor& editor, const std::string& tensor, double scale, Folding& folding,
                       std::vector<std::string>& passed) {
  passed.push_back(tensor);
  return !editor.escapes(tensor) && std::ranges::all_of(editor.readers(tensor), [&](Node* reader) {
    if (const std::optional<Filters> filters = Filters::of(editor, reader)) {
      folding.change(*reader, 1, filters->inputs_times({scale}));
      return reader->inputs[0] == tensor && std::ranges::count(reader->inputs, tensor) == 1;
    }
    const std::optional<Affine> shift = reader->is_any({"Add", "Sub"}) ? affine_of(editor, *reader) : std::nullopt;
    if (!shift) return false;
    folding.change(*reader, 1 - shift->data, scaled(*editor.constant(reader->inputs[1 - shift->data]), 1 / scale));
    return absorb_downstream(editor, reader->id(), scale, folding, passed);
  });
}

/// Whether the values stay in range once `factor` times as large, and well above underflow.
bool stays_in_range(const Editor& editor, const std::vector<std::string>& tensors, double factor) {
  return editor.context().options.script || std::ranges::all_of(tensors, [&](const std::string& tensor) {
           const double largest = editor.range(tensor).largest * std::abs(factor);
           return std::abs(factor) > 1
                      ? !editor.is_too_large(largest)
                      : largest > 1024 * editor.context().options.format.smallest_normal || factor == 1;
         });
}

void rescale_facts(Editor& editor, const std::vector<std::string>& tensors, double factor) {
  for (const std::string& tensor : tensors) editor.context().ranges[tensor].largest *= std::abs(factor);
}

bool has_unfit_weights(const Editor& editor, const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const std::string& input) {
    const Tensor* weight = editor.constant(input);
    return weight != nullptr && weight->dtype() == DType::kF32 &&
           measure_fit(*weight, editor.context().options.format).overflowing > 0;
  });
}

void fold(Editor& editor, Node& node, const Affine& affine) {
  const std::string input = node.inputs[affine.data];

  const bool for_range = editor.overflows(input) || has_unfit_weights(editor, node);
  const bool wanted = for_range || editor.is_added(node);
  std::vector<std::string> passed;
  if (Folding up(editor); absorb_upstream(editor, input, affine, up, passed)) {
    passed.erase(passed.begin());  // which takes the place of the node's own output
    if (stays_in_range(editor, passed, affine.scale[0]) && up.commit(Repair::Kind::kFold, node, wanted)) {
      rescale_facts(editor, passed, affine.scale[0]);
      return editor.bypass(node, affine.data);
    }
  }
  passed.clear();
  const double scale = affine.scale[0];
  if (Folding down(editor); affine.size() == 1 && affine.only_scales() && scale != 0 &&
                            absorb_downstream(editor, node.id(), scale, down, passed) &&
                            stays_in_range(editor, passed, 1 / scale) &&
                            down.commit(Repair::Kind::kFoldAhead, node, wanted)) {
    rescale_facts(editor, passed, 1 / scale);
    return editor.forward(node, input);
  }
  if (!node.is("BatchNormalization") || (!has_unfit_weights(editor, node) && !editor.context().options.script)) return;
  // With nothing to fold into, it can still have statistics of 0 and 1.
  const Dims shape = {std::ssize(affine.scale)};
  const std::vector<std::vector<double>> values = {affine.scale, affine.shift, std::vector<double>(shape[0], 0),
                                                   std::vector<double>(shape[0], 0.75)};
  Folding alone(editor);
  for (size_t index = 0; index < values.size(); ++index)
    alone.change(node, index + 1, Tensor::of_doubles(values[index], shape).converted(DType::kF32));
  if (alone.commit(Repair::Kind::kFoldStatistics, node, true)) node.attributes["epsilon"] = 0.25F;
}

}  // namespace

void fold_scales(Editor& editor) {
  for (Node* node : editor.nodes()) {
    if (const std::optional<Affine> affine = affine_of(editor, *node)) fold(editor, *node, *affine);
  }
}

}  // namespace halfwise
