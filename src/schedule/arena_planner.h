#pragma once

#include "schedule/schedule.h"

namespace halfwise {

/// Gives each buffer that is not a constant its offset, reusing the memory of buffers that no later step reads.
/// `touched` has the buffers that each step reads or writes; the others get no memory.
void plan_arena(Schedule& schedule, const std::vector<std::vector<int>>& touched);

}  // namespace halfwise
