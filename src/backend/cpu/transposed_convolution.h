#pragma once

#include "schedule/schedule.h"

namespace halfwise::cpu {

/// Leaves only transposed convolutions of stride 1, which the GEMM kernel does as it does forward ones. Their
/// `pads_begin` may be negative, and their weights are strided views.
///
/// With a stride of s, the outputs fall into s phases along each axis, and each tap reaches only one phase. So each
/// phase is a convolution by its own taps, and no zero between the inputs is ever multiplied.
void split_transposed_convolutions(Schedule& schedule);

}  // namespace halfwise::cpu
