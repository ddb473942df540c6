// A runtime has kernels for only some opsets of an operator, and runs a node that has none on the CPU.
#pragma once

#include "graph/graph.h"
#include "targets/target.h"

namespace halfwise {

/// The operators of `typed` that have no kernel for their type and opset, though they had one in FP32 at `own_opset`.
std::vector<std::string> find_lost_kernels(const Model& typed, const Target& target, int64_t own_opset);

/// The newest opset, up to `wanted`, on the way to which an FP32 model loses no kernel.
int64_t newest_safe_opset(const Model& model, const Target& target, int64_t wanted);

/// The oldest opset, up to `newest`, at which the fewest nodes of an FP32 model lack a kernel in `half` alone.
int64_t opset_with_half_kernels(const Model& model, const Target& target, DType half, int64_t newest);

}  // namespace halfwise
