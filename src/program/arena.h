#pragma once

#include "program/schedule.h"

namespace halfwise {

/// Gives each buffer that is not a constant its offset, reusing the memory of buffers that no later step reads.
void plan_arena(Schedule& schedule);

}  // namespace halfwise
