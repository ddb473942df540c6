// Moves range between a tensor's channels and the weights that read them, so that one INT8 scale suits all.
#pragma once

#include "rewrite/weight_channels.h"
#include "tensor/channel_statistics.h"

namespace halfwise {

struct Smoothing {
  std::vector<double> factors;  // for the tensor's channels; the weights take their inverses
  double gain = 1;              // by which the squared error of the readers' results falls
};

/// Of several divisions of the range between the two, the one that leaves the least rounding noise.
Smoothing best_smoothing(const ChannelStatistics& channels, const std::vector<Filters>& readers);

}  // namespace halfwise
