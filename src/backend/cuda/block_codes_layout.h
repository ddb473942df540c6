// How weights of a few bits lie on a GPU: in tiles of 16 filters, each a run of steps of 64 terms. A lane has 4
// neighbouring terms in each 16, of two filters that are 8 apart. After a step's codes come its scales, as [block, lane
// / 4, filter], and likewise any zero points. The filters are numbered as in gemm_layout.h.
#pragma once

#include "backend/cuda/gemm_layout.h"
#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {

inline int stored_bits(const BlockCodes& matrix) { return matrix.bits <= 4 ? 4 : 8; }

int64_t step_bytes_of(const BlockCodes& matrix);

/// Defines what kernels/block_codes.cuh needs, and w.codes().
void describe_codes(SourceWriter& out, const std::vector<Panel>& panels);

/// Writes the weights to scratch memory as `packed_weights` has them, for the kernels of many rows.
LaunchSequence expanding_kernel(const std::vector<Panel>& panels, const CodegenOptions& options);

}  // namespace halfwise::cuda
