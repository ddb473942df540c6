#pragma once

#include "schedule/operation.h"

namespace halfwise {

/// Replaces each product, softmax and product that make 16-bit attention by one operation, and empties the others.
/// It goes by what is computed, so any spelling of the scales, the mask and the softmax is recognised.
void fuse_attention(std::vector<Operation>& operations, const Schedule& schedule);

}  // namespace halfwise
