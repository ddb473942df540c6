#pragma once

#include "backend/cuda/call.h"
#include "schedule/merge.h"

namespace halfwise::cuda {

/// The operations that do `program` on such a GPU, and the schedule that has their buffers.
std::pair<Schedule, std::vector<Operation>> operations_for(const Program& program, const GpuTraits& gpu,
                                                           Numerics numerics);

/// Every way to do the operation, the likeliest to be fastest first. Only a library's may turn out not to run.
std::vector<Candidate> candidates_for(const Operation& operation, const Setting& setting);

/// The same for operations that differ only in their addresses and values, and so in nothing that takes time.
std::string problem_id(const Operation& operation, const Setting& setting);

}  // namespace halfwise::cuda
