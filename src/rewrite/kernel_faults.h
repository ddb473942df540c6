// Kernels that are wrong even in FP32, as a target's table lists them.
#pragma once

#include "graph/graph.h"
#include "targets/target.h"

namespace halfwise {

/// The labels of the nodes that the target computes wrongly, of those that with_faults_avoided() mends.
std::vector<std::string> find_faulty_nodes(const Model& model, const Target& target);

/// The same computation, with the same tensor names, and with none of those nodes.
Model with_faults_avoided(Model model, const Target& target);

}  // namespace halfwise
