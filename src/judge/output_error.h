#pragma once

#include <array>
#include <optional>
#include <string>

#include "judge/tolerance.h"
#include "tensor/tensor.h"

namespace halfwise {

/// How far one output is from the reference, over any number of samples.
/// An error over its limit is a multiple of what is allowed: at most 1 passes.
struct OutputError {
  /// The upper ends of the histogram's buckets of error over limit. One more holds the finite rest, and the last NaN
  /// and infinity.
  static constexpr std::array kBucketEnds = {0.001, 0.01, 0.1, 1.0, 10.0, 100.0};

  struct Element {
    std::string sample;
    Dims index;
    double value = 0;
    double reference = 0;
  };
  struct ShapeMismatch {
    std::string sample;
    Dims shape;
    Dims reference;
  };

  std::string name;
  Tolerance tolerance;
  double error_over_limit = 0;
  double worst_over_limit = 0;  // of one element
  std::optional<Element> worst = {};
  std::optional<ShapeMismatch> mismatch = {};

  int64_t elements = 0;
  int64_t failures = 0;
  int64_t nans = 0;        // that the reference does not have
  int64_t infinities = 0;  // likewise
  int64_t reference_nans = 0;
  std::array<int64_t, kBucketEnds.size() + 2> histogram = {};

  // Over the elements whose error is finite.
  double largest = 0;
  double total = 0;
  double total_of_squares = 0;
  double squares_over_limit = 0;
  double largest_beyond_rtol = 0;
  double largest_reference = 0;

  /// Returns this sample's error over limit, even if the tolerance is not binding.
  double add(const std::string& sample, const Tensor& values, const Tensor& reference);

  [[nodiscard]] bool passed() const { return error_over_limit <= 1; }
  [[nodiscard]] double mean() const;
  [[nodiscard]] double rms() const;
  /// The least atol, rounded up to two digits, that passes with this rtol. Nothing if none does.
  [[nodiscard]] std::optional<double> passing_atol() const;
};

}  // namespace halfwise
