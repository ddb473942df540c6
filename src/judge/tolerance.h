#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "halfwise/criteria.h"
#include "tensor/tensor.h"

namespace halfwise {

/// As --check-error-stat takes them.
inline constexpr std::array kStatisticNames = {"elemwise", "max", "mean", "median", "quantile"};

/// The atol or rtol that is not given, as in Polygraphy.
constexpr double kPolygraphyDefault = 1e-5;

/// An element passes if its error is at most max(atol, rtol * |reference|). NaN fails; equal infinities pass.
/// Any other statistic passes if it is within atol for the absolute errors, or within rtol for the relative ones.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
  Statistic statistic = Statistic::kElementwise;
  double quantile = 0.99;
  /// False where a metric judges the output. The tolerance is then only the unit that errors are measured in.
  bool binding = true;
  /// It follows the output's structure, so a statistic is taken of each error over its own limit.
  bool is_structured = false;
  /// If the columns or channels along `axis` differ in scale, the atol of each. `atol` is then the largest.
  std::vector<double> atols = {};
  size_t axis = 0;
  std::vector<bool> are_labels = {};  // likewise: whole numbers, to which no rtol applies

  /// For the element at `place`, in row-major order, of an output of this shape.
  [[nodiscard]] double limit_at(const Dims& shape, int64_t place, double reference) const {
    double absolute = atol;
    if (axis < shape.size() && shape[axis] == std::ssize(atols) && !atols.empty()) {
      for (size_t inner = axis + 1; inner < shape.size(); ++inner) place /= shape[inner];
      absolute = atols[place % std::ssize(atols)];
      if (are_labels[place % std::ssize(atols)]) return absolute;
    }
    return std::max(absolute, rtol * std::abs(reference));
  }
};

/// For an output with these values on the samples: 1% of its largest ordinary magnitude, by column or channel if those
/// differ in scale. Values far above the ordinary, such as sentinels, get 1% of themselves. Integers must be exact.
Tolerance default_tolerance(const std::vector<Tensor>& reference);

/// The least number of two significant digits that is at least `value`.
double round_up_to_two_digits(double value);

}  // namespace halfwise
