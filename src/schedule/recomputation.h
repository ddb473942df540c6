// Trades time for memory where a schedule keeps many values for long, as a backward pass keeps its forward pass.
#pragma once

#include "schedule/schedule.h"

namespace halfwise {

/// One run of a step.
struct StepRun {
  size_t step = 0;
  std::vector<int> buffers;  // the one that it writes, and then those that it reads
  bool is_repeatable = true;
};

/// Like plan_arena, for `runs`. If the arena would exceed `bytes`, values that wait long for their next reader are
/// dropped, and are computed again from checkpoints when that comes. No step runs more than twice.
///
/// Returns the runs to make, which may use buffers that this has added. If nothing fits, they need the least it found.
std::vector<StepRun> plan_arena_within(size_t bytes, Schedule& schedule, std::vector<StepRun> runs);

}  // namespace halfwise
