// Moves range between a tensor's channels and the weights that read them, so that one INT8 scale suits all.
#pragma once

#include "rewrite/filters.h"
#include "tensor/channels.h"

namespace halfwise {

struct Evening {
  std::vector<double> factors;  // for the tensor's channels; the weights take their inverses
  double gain = 1;              // by which the squared error of the readers' results falls
};

/// Of several divisions of the range between the two, the one that leaves the least rounding noise.
Evening best_evening(const Channels& channels, const std::vector<Filters>& readers);

}  // namespace halfwise
