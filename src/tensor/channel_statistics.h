#pragma once

#include "tensor/tensor.h"

namespace halfwise {

/// What the finite values of each channel of a tensor have been.
struct ChannelStatistics {
  std::vector<double> largest;    // magnitude
  std::vector<double> runner_up;  // the largest without the sample that has that
  std::vector<double> sums;
  std::vector<double> squares;
  double count = 0;  // in each
  int64_t rank = 0;
  int64_t samples = 0;

  /// `tensor` is FP32, with as many channels as those before it. A negative axis counts from the end.
  void add(const Tensor& tensor, int64_t axis);
  [[nodiscard]] double mean(size_t channel) const { return sums[channel] / count; }
};

}  // namespace halfwise
