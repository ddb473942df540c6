#pragma once

#include <optional>
#include <vector>

#include "rewrite/editor.h"

namespace halfwise {

/// A product's constant weights, and which channel of its input and of its result each belongs to.
class Filters {
 public:
  /// Nothing unless `node` is an open product with such weights.
  static std::optional<Filters> of(const Editor& editor, const Node* node);

  [[nodiscard]] const Tensor& weights() const { return weights_; }
  /// The axis of the channels, in the result and in the input.
  [[nodiscard]] int64_t axis() const { return axis_; }
  [[nodiscard]] int64_t input_axis() const { return input_axis_; }
  [[nodiscard]] int64_t channels() const { return groups_ * (outputs_first_ ? rows_ : columns_); }
  /// How many neighbouring weights, such as a kernel's taps, join the same two channels.
  [[nodiscard]] int64_t taps() const { return taps_; }

  /// The channels of the run of taps that starts at `index` * taps().
  [[nodiscard]] int64_t output_of(int64_t index) const { return channel_of(index, outputs_first_); }
  [[nodiscard]] int64_t input_of(int64_t index) const { return channel_of(index, !outputs_first_); }

  /// The weights with a factor for each channel of the result, or of the input. A single factor is for all.
  [[nodiscard]] Tensor outputs_times(const std::vector<double>& factors) const {
    return times(factors, outputs_first_);
  }
  [[nodiscard]] Tensor inputs_times(const std::vector<double>& factors) const {
    return times(factors, !outputs_first_);
  }

 private:
  [[nodiscard]] int64_t channel_of(int64_t index, bool by_row) const {
    const int64_t row = index / columns_ % (groups_ * rows_);
    return by_row ? row : row / rows_ * columns_ + index % columns_;
  }
  [[nodiscard]] Tensor times(const std::vector<double>& factors, bool by_row) const;

  Tensor weights_;  // as [.., groups, rows, columns, taps]
  int64_t groups_ = 1;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t taps_ = 1;
  bool outputs_first_ = true;
  int64_t axis_ = 1;
  int64_t input_axis_ = 1;
};

/// The bias of a product if it is a weight with a value for each channel; zeros if it has none; otherwise nothing.
std::optional<std::vector<double>> bias_of(const Editor& editor, const Node& product, int64_t channels);

/// Whether `after` rounds about as well as weights do, or as `before` does. Weights that were trained in 16 bits lose
/// nothing in them, and with `keep_exact` must stay nearly so.
bool rounds_well(const Tensor& before, const Tensor& after, const Format& format, bool keep_exact);

}  // namespace halfwise
