#pragma once

#include <optional>
#include <vector>

#include "rewrite/repair/graph_editor.h"

namespace halfwise {

/// A product's constant weights, and which channel of its input and of its result each belongs to.
class Filters {
 public:
  /// Nothing unless `node` is an open product with such weights.
  static std::optional<Filters> of(const Editor& editor, const Node* node);

  /// For any weights of a product. The axes of a MatMul or Gemm may then count from the end.
  static std::optional<Filters> of(const Node& product, const Tensor& weights);

  [[nodiscard]] const Tensor& weights() const { return weights_; }
  /// The axis of the channels, in the result and in the input.
  [[nodiscard]] int64_t axis() const { return axis_; }
  [[nodiscard]] int64_t input_axis() const { return input_axis_; }
  [[nodiscard]] int64_t channels() const { return groups_ * (outputs_first_ ? rows_ : columns_); }
  /// The axis of the weights along which the result's channels lie, unless a ConvTranspose has groups.
  [[nodiscard]] int64_t weight_axis() const { return outputs_first_ ? 0 : 1; }
  /// Calls `visit(place, channel of the result, channel of the input)` for each weight.
  template <class Visit>
  void each(Visit visit) const {
    for (int64_t at = 0, count = 0; at < weights_.size(); ++count) {
      const int64_t row = count % (groups_ * rows_);
      const int64_t first = row / rows_ * columns_;
      for (int64_t column = first; column < first + columns_; ++column) {
        for (const int64_t end = at + taps_; at < end; ++at)
          visit(at, outputs_first_ ? row : column, outputs_first_ ? column : row);
      }
    }
  }
  /// How many neighbouring weights, such as a kernel's taps, join the same two channels.
  [[nodiscard]] int64_t taps() const { return taps_; }

  /// The result's channel for the run of taps that starts at `index` * taps().
  [[nodiscard]] int64_t output_of(int64_t index) const {
    const int64_t row = index / columns_ % (groups_ * rows_);
    return outputs_first_ ? row : row / rows_ * columns_ + index % columns_;
  }

  /// The weights with a factor for each channel of the result, or of the input. A single factor is for all.
  [[nodiscard]] Tensor outputs_times(const std::vector<double>& factors) const { return times(factors, true); }
  [[nodiscard]] Tensor inputs_times(const std::vector<double>& factors) const { return times(factors, false); }

 private:
  [[nodiscard]] Tensor times(const std::vector<double>& factors, bool of_outputs) const;

  Tensor weights_;  // as [.., groups, rows, columns, taps]
  int64_t groups_ = 1;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t taps_ = 1;
  bool outputs_first_ = true;
  int64_t axis_ = 1;
  int64_t input_axis_ = 1;
};

/// Whether each channel of the node's result is that of `tensor`, its first input, up to any positive factor of its
/// own.
bool keeps_channels(const Editor& editor, const Node& node, const std::string& tensor, int64_t axis);

/// The bias of a product if it is a weight with a value for each channel; zeros if it has none; otherwise nothing.
std::optional<std::vector<double>> bias_of(const Editor& editor, const Node& product, int64_t channels);

/// Whether `after` rounds about as well as weights do, or as `before` does. Weights that were trained in 16 bits lose
/// nothing in them, and with `keep_exact` must stay nearly so.
bool rounds_well(const Tensor& before, const Tensor& after, const Format& format, bool keep_exact);

}  // namespace halfwise
