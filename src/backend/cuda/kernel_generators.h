// The kernels that halfwise generates.
#pragma once

#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {

/// Independent bodies with no reductions and no GEMM.
KernelLaunch elementwise_kernel(std::span<const Part> parts, const CodegenOptions& options, Specialization level);

/// A body with reductions. The order of each sum depends on the body's sizes alone.
LaunchSequence reduce_kernels(const Body& body, const CodegenOptions& options, Specialization level);

/// Defines NAME(w), with which one block of 256 threads computes all of a body with reductions.
void define_reduce_function(SourceWriter& out, std::string_view name, const Body& body);

/// A Scatter or a Scan.
KernelLaunch scatter_scan_kernel(const Step& step, const CodegenOptions& options, Specialization level);

LaunchSequence sort_kernels(const Step& step, const CodegenOptions& options, Specialization level);

/// Any convolution, as plain sums on the ordinary cores.
KernelLaunch direct_convolution(const Part& part, const CodegenOptions& options, Specialization level);

/// Tiles of pixels, the likeliest first. None unless it is a 2-D depthwise convolution by finite constants.
std::vector<Tactic> depthwise_tactics(const Operation& operation, const CodegenOptions& options);

/// Likewise. None unless it is a dense 2-D convolution by a few constant filters.
std::vector<Tactic> patch_convolution_tactics(const Operation& operation, const CodegenOptions& options);

/// The tilings for Hopper's tensor cores, the likeliest first. None unless the weights are 16-bit and constant.
std::vector<Tactic> hopper_gemm_tactics(const Operation& operation, const CodegenOptions& options);

/// Likewise, for the tensor cores of Ampere and later. The weights may be FP32 too.
std::vector<Tactic> ampere_gemm_tactics(const Operation& operation, const CodegenOptions& options);

/// For a GEMM of few rows, whose time is that of reading its weights. Only `with_prologue` does it compute that.
std::optional<Tactic> thin_gemm_tactic(const Operation& operation, const CodegenOptions& options, bool with_prologue);

/// What that gives for a prim::CodedWeights.
std::optional<Tactic> coded_gemm_tactic(const Operation& operation, const CodegenOptions& options, bool with_prologue);

std::vector<Tactic> attention_tactics(const Operation& operation, const CodegenOptions& options);

}  // namespace halfwise::cuda
