#pragma once

#include <algorithm>

namespace halfwise {

/// GPU time as the slower of moving a node's bytes and doing its multiply-adds. Launch overhead is left out, since
/// it is the same in either precision. Only ratios matter; the figures are roughly an H100's, without TF32.
struct Roofline {
  double bytes_per_second = 3e12;
  double wide_multiply_adds_per_second = 25e12;
  double half_multiply_adds_per_second = 400e12;
  /// The share of a Cast's traffic that remains when runtimes fuse what they can of it into its neighbours.
  double cast_share = 0.5;

  [[nodiscard]] double node_seconds(double elements, double multiply_adds, bool half) const {
    return std::max(elements * (half ? 2 : 4) / bytes_per_second,
                    multiply_adds / (half ? half_multiply_adds_per_second : wide_multiply_adds_per_second));
  }

  [[nodiscard]] double cast_seconds(double elements) const {
    return cast_share * elements * (2 + 4) / bytes_per_second;
  }
};

}  // namespace halfwise
