#include "rewrite/weight_channels.h"

#include <cmath>

#include "tensor/format_fit.h"

namespace halfwise {

std::optional<Filters> Filters::of(const Editor& editor, const Node* node) {
  const bool is_candidate = node != nullptr && editor.is_open(*node) && is_matmul_or_conv(*node);
  const Tensor* weights = is_candidate ? editor.constant(node->inputs[1]) : nullptr;
  std::optional<Filters> filters = weights != nullptr ? of(*node, *weights) : std::nullopt;
  if (filters && filters->axis_ < 0) filters->axis_ += rank_of(editor.range(node->id()).shape);
  if (filters && filters->input_axis_ < 0) filters->input_axis_ += rank_of(editor.range(node->inputs[0]).shape);
  return filters;
}

std::optional<Filters> Filters::of(const Node& product, const Tensor& weights) {
  const Dims& shape = weights.shape();
  if (shape.size() < 2 || weights.size() == 0) return std::nullopt;
  const bool convolves = product.op.starts_with("Conv");
  const size_t first = convolves ? 0 : shape.size() - 2;
  Filters filters;
  filters.weights_ = weights;
  filters.groups_ = product.get<int64_t>("group", 1);
  filters.rows_ = shape[first] / filters.groups_;
  filters.columns_ = shape[first + 1];
  filters.taps_ = convolves ? element_count(shape, 2, rank_of(shape)) : 1;
  filters.outputs_first_ = product.is("Conv") || product.get<int64_t>("transB", 0) != 0;
  if (convolves) return filters;
  filters.axis_ = -1;
  filters.input_axis_ = product.get<int64_t>("transA", 0) != 0 ? 0 : -1;
  return filters;
}

Tensor Filters::times(const std::vector<double>& factors, bool of_outputs) const {
  if (factors.size() == 1) return scaled(weights_, factors[0]);
  Tensor result(DType::kF32, weights_.shape());
  each([&](int64_t at, int64_t output, int64_t input) {
    result.elements<float>()[at] =
        static_cast<float>(weights_.elements<float>()[at] * factors[of_outputs ? output : input]);
  });
  return result;
}

bool keeps_channels(const Editor& editor, const Node& node, const std::string& tensor, int64_t axis) {
  if (node.outputs.size() != 1 || node.inputs[0] != tensor || std::ranges::count(node.inputs, tensor) != 1)
    return false;
  if (node.is_any({"Relu", "LeakyRelu", "PRelu", "Identity"})) return true;
  const Dims before = editor.range(tensor).shape;
  const Dims after = editor.range(node.id()).shape;
  return node.is_any({"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Resize", "Upsample"}) &&
         axis == 1 && before.size() == after.size() && before[1] == after[1] &&
         node.get("extrapolation_value", 0.0F) == 0;
}

std::optional<std::vector<double>> bias_of(const Editor& editor, const Node& product, int64_t channels) {
  if (product.get("beta", 1.0F) != 1) return std::nullopt;
  if (!has_bias(product)) return std::vector<double>(channels);
  const Tensor* bias = editor.constant(product.inputs[2]);
  const bool fits =
      bias != nullptr && !bias->shape().empty() && bias->size() == channels && bias->shape().back() == channels;
  return fits ? std::optional(bias->to_doubles()) : std::nullopt;
}

bool rounds_well(const Tensor& before, const Tensor& after, const Format& format, bool keep_exact) {
  const double ordinary = std::ldexp(0.25, -format.fraction_bits);
  const FormatFit old = measure_fit(before, format);
  return measure_fit(after, format).rounding_error <=
         std::max(old.rounding_error, ordinary * (keep_exact && old.is_exact() ? 0.25 : 1.5));
}

}  // namespace halfwise
