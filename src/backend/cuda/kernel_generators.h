// The kernels that halfwise generates.
#pragma once

#include "backend/cuda/tactic.h"

namespace halfwise::cuda {

/// A body with no reductions and no GEMM.
KernelLaunch elementwise_kernel(const Body& body, const CodegenOptions& options, Specialization level);

/// A body with reductions. The order of each sum depends on the body's sizes alone.
LaunchSequence reduce_kernels(const Body& body, const CodegenOptions& options, Specialization level);

/// A Gather, Scatter, Scan or Sort.
KernelLaunch gather_scan_sort_kernel(const Step& step, const CodegenOptions& options, Specialization level);

/// Any convolution, as plain sums on the ordinary cores.
KernelLaunch direct_convolution(const Part& part, const CodegenOptions& options, Specialization level);

/// The tilings for Hopper's tensor cores, the likeliest first. None unless the weights are 16-bit and constant.
std::vector<Tactic> hopper_gemm_tactics(const Operation& operation, const CodegenOptions& options);

/// Likewise, for the tensor cores of Ampere and later.
std::vector<Tactic> ampere_gemm_tactics(const Operation& operation, const CodegenOptions& options);

std::vector<Tactic> attention_tactics(const Operation& operation, const CodegenOptions& options);

}  // namespace halfwise::cuda
