// How weights of a few bits lie on a GPU: in tiles of 16 filters, each a run of steps of 64 terms. A lane has 16
// neighbouring terms of two filters that are 8 apart. The filters are numbered as in gemm_layout.h.
#pragma once

#include "backend/cuda/gemm_layout.h"
#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {

/// Defines what kernels/block_codes.cuh needs, but for w.steps(). Returns the bytes of the codes.
int64_t describe_codes(SourceWriter& out, const std::vector<Panel>& panels);

/// Writes the weights to scratch memory as `packed_weights` has them, for the kernels of many rows.
LaunchSequence expanding_kernel(const std::vector<Panel>& panels, const CodegenOptions& options);

}  // namespace halfwise::cuda
