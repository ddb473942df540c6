// What the order of the operations says about how they can make the most of the GPU's L2 cache.
#pragma once

#include "backend/cuda/tactic.h"

namespace halfwise::cuda {

/// Sets `backward` and `next_weights` in `launches`, which has an entry for each operation.
void add_cache_hints(const GpuSchedule& schedule, std::span<LaunchSequence> launches);

}  // namespace halfwise::cuda
