#pragma once

#include "schedule/gpu_operation.h"

namespace halfwise {

/// Replaces each matmul, softmax and matmul that make attention by one operation, and empties the others.
/// It goes by what is computed, so any spelling of the scales, the mask and the softmax is recognised.
void fuse_attention(std::vector<Operation>& operations, Schedule& schedule);

}  // namespace halfwise
