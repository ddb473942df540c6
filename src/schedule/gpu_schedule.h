// The one model of what our engine fuses. The CUDA back end runs the result, and reports show it.
#pragma once

#include "schedule/gpu_operation.h"

namespace halfwise {

struct GpuFusion {
  bool exact = false;  // each step stays one operation, with all its roundings
  /// The GPU has our kernels for attention, and for 16-bit convolutions that read a narrow image in any layout.
  bool ampere_or_later = true;
};

struct GpuSchedule {
  Schedule schedule;  // the buffers, with their places in the arena. The operations have replaced its steps
  std::vector<Operation> operations;
};

/// Needs no GPU. `schedule_for_gpu(program)` is what the engine runs on any GPU from Ampere on.
GpuSchedule schedule_for_gpu(const Program& program, GpuFusion fusion = {});

}  // namespace halfwise
