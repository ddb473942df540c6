#include "rewrite/filters.h"

#include <cmath>

#include "tensor/census.h"

namespace halfwise {

std::optional<Filters> Filters::of(const Editor& editor, const Node* node) {
  const bool is_candidate = node != nullptr && editor.is_open(*node) && is_product(*node);
  const Tensor* weights = is_candidate ? editor.constant(node->inputs[1]) : nullptr;
  if (weights == nullptr || weights->shape().size() < 2 || weights->size() == 0) return std::nullopt;
  const Dims& shape = weights->shape();
  const bool convolves = node->op.starts_with("Conv");
  const size_t first = convolves ? 0 : shape.size() - 2;
  Filters filters;
  filters.weights_ = *weights;
  filters.groups_ = node->get<int64_t>("group", 1);
  filters.rows_ = shape[first] / filters.groups_;
  filters.columns_ = shape[first + 1];
  filters.taps_ = convolves ? element_count(shape, 2, rank_of(shape)) : 1;
  filters.outputs_first_ = node->is("Conv") || node->get<int64_t>("transB", 0) != 0;
  if (convolves) return filters;
  filters.axis_ = rank_of(editor.fact(node->id()).shape) - 1;
  filters.input_axis_ = node->get<int64_t>("transA", 0) != 0 ? 0 : rank_of(editor.fact(node->inputs[0]).shape) - 1;
  return filters;
}

Tensor Filters::times(const std::vector<double>& factors, bool by_row) const {
  if (factors.size() == 1) return scaled(weights_, factors[0]);
  Tensor result(DType::kF32, weights_.shape());
  for (int64_t run = 0; run < result.size() / taps_; ++run) {
    const double factor = factors[channel_of(run, by_row)];
    for (int64_t at = run * taps_; at < (run + 1) * taps_; ++at)
      result.elements<float>()[at] = static_cast<float>(weights_.elements<float>()[at] * factor);
  }
  return result;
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
  const Census old = take_census(before, format);
  return take_census(after, format).rounding_error <=
         std::max(old.rounding_error, ordinary * (keep_exact && old.is_exact() ? 0.25 : 1.5));
}

}  // namespace halfwise
