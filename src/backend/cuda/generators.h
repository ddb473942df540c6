// The kernels that halfwise generates.
#pragma once

#include "backend/cuda/call.h"

namespace halfwise::cuda {

/// A body with no folds and no product.
KernelCall map_kernel(const Body& body, const Setting& setting, Style style);

/// A body with folds. The order of each sum depends on the body's sizes alone.
Calls fold_kernels(const Body& body, const Setting& setting, Style style);

/// A Gather, Scatter, Scan or Sort.
KernelCall axis_kernel(const Step& step, const Setting& setting, Style style);

/// Any convolution, as plain sums on the ordinary cores.
KernelCall direct_convolution(const Part& part, const Setting& setting, Style style);

/// The tilings for Hopper's tensor cores, the likeliest first. None unless the weights are 16-bit and constant.
std::vector<Candidate> tiled_products(const Operation& operation, const Setting& setting);

/// Likewise, for the tensor cores of Ampere and later.
std::vector<Candidate> warp_products(const Operation& operation, const Setting& setting);

std::vector<Candidate> attention_kernels(const Operation& operation, const Setting& setting);

}  // namespace halfwise::cuda
