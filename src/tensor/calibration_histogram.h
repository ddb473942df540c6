#pragma once

#include <array>
#include <span>
#include <vector>

#include "halfwise/precision.h"
#include "tensor/dtype.h"

namespace halfwise {

/// By Calibrator.
constexpr std::array<std::string_view, 5> kCalibratorNames = {"max", "percentile", "entropy", "mse", "extended"};

/// Counts finite magnitudes above 0. Each power of two has its own bins, so one pass needs no range in advance, and
/// an outlier costs the other values no resolution.
class Histogram {
 public:
  void add(std::span<const float> values);

  [[nodiscard]] double largest() const { return largest_; }
  /// The magnitude that this share of them do not exceed; 0 if there are none.
  [[nodiscard]] double quantile(double share) const;
  /// For codes of `type`, which is INT8, UINT8 or FP8.
  [[nodiscard]] double range(Calibrator calibrator, DType type) const;

 private:
  struct Bin {
    float middle;
    double count;
  };
  [[nodiscard]] std::vector<Bin> bins() const;
  [[nodiscard]] double least_entropy_range(DType type) const;
  [[nodiscard]] double least_squares_range(DType type) const;

  std::array<std::vector<int64_t>, 255> octaves_;
  float largest_ = 0;
};

}  // namespace halfwise
