#include "tensor/channel_statistics.h"

#include <cmath>

namespace halfwise {

void ChannelStatistics::add(const Tensor& tensor, int64_t axis) {
  if (tensor.size() == 0) return;
  rank = rank_of(tensor.shape());
  axis = axis < 0 ? axis + rank : axis;
  const auto channels = static_cast<size_t>(tensor.shape()[axis]);
  const int64_t run = element_count(tensor.shape(), axis + 1, rank);
  for (std::vector<double>* totals : {&largest, &runner_up, &sums, &squares}) totals->resize(channels);
  std::vector<double> own(channels);
  ++samples;
  count += static_cast<double>(tensor.size()) / static_cast<double>(channels);
  for (std::span<const float> rest = tensor.elements<float>(); !rest.empty();) {
    for (size_t channel = 0; channel < channels; ++channel, rest = rest.subspan(run)) {
      for (const double value : rest.first(run)) {
        if (!std::isfinite(value)) continue;
        own[channel] = std::max(own[channel], std::abs(value));
        sums[channel] += value;
        squares[channel] += value * value;
      }
    }
  }
  for (size_t channel = 0; channel < channels; ++channel) {
    runner_up[channel] = std::max(runner_up[channel], std::min(largest[channel], own[channel]));
    largest[channel] = std::max(largest[channel], own[channel]);
  }
}

}  // namespace halfwise
