// Operations that need nothing of each other, merged to save launches and loads.
#pragma once

#include "schedule/gpu_operation.h"

namespace halfwise {

/// Whether it is one GEMM, or several siblings, by constant weights.
bool has_constant_weights(const Operation& operation, const Schedule& schedule);

/// Makes one operation of two GEMMs whose results are combined element by element, or of a GEMM and the work that
/// combines the two halves of its columns. Others are emptied.
void fuse_gates(std::vector<Operation>& operations, const Schedule& schedule);

/// Makes one operation of the GEMMs that read the same data, such as Q, K and V. Others are emptied.
void merge_siblings(std::vector<Operation>& operations, const Schedule& schedule);

/// Within each run of elementwise operations, merges those that can start at the same time.
std::vector<Operation> batch_elementwise(std::vector<Operation> operations, const Schedule& schedule);

}  // namespace halfwise
