#pragma once

#include "schedule/operation.h"

namespace halfwise {

/// What the kernels of a back end can take on.
struct Merging {
  bool steps = false;  // without this, each step is one operation, with all its roundings
  bool attention = false;
  /// A 16-bit convolution whose channels do not fill 16 bytes reads its image in any layout and float type.
  bool loose_images = false;
};

/// The operations that do the schedule's steps. Plans the arena again, for the buffers that they still need.
std::vector<Operation> merge_steps(Schedule& schedule, const Merging& merging);

}  // namespace halfwise
