#pragma once

#include "backend/cuda/tactic.h"

namespace halfwise::cuda {

/// Every way to do the operation, the likeliest to be fastest first. Only a library's may turn out not to run.
std::vector<Tactic> enumerate_tactics(const Operation& operation, const CodegenOptions& options);

/// The same for operations that differ only in their addresses and values, and so in nothing that takes time.
std::string problem_id(const Operation& operation, const CodegenOptions& options);

}  // namespace halfwise::cuda
