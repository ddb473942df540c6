#pragma once

#include <vector>

#include "measure/workload.h"
#include "targets/kernel_costs.h"

namespace halfwise {

/// The kernels of one execution of a node, if it shares none with its neighbours.
/// scripts/latency/fit_latency.py counts the work in the same way.
std::vector<KernelWork> kernels_of(const Node& node, const NodeWork& work, const NodeRuns& run);

}  // namespace halfwise
