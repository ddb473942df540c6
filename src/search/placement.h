// Where ONNX Runtime's CUDA provider runs the nodes of a graph, as far as their time goes.
#pragma once

#include <string>
#include <unordered_set>

#include "measure/workload.h"
#include "targets/target.h"

namespace halfwise {

/// Nodes are given by id. Those that follow from weights and fixed shapes alone are computed at load, and are in no
/// set.
struct Placement {
  /// Arithmetic on dynamic shapes. The CPU does it, without waiting for the GPU.
  std::unordered_set<std::string> on_shapes;
  /// The GPU makes a tensor of a dynamic shape, such as a mask, although no data goes into it.
  std::unordered_set<std::string> from_shapes;
  /// The CPU waits for the GPU's result: control flow, and nodes that the provider has no kernel for.
  std::unordered_set<std::string> on_cpu;
  /// It needs no copy between the CPU and the GPU, and no shape or branch depends on the data.
  bool allows_cuda_graph = true;
};

Placement place_nodes(const Model& model, const Workload& workload, const Target& target);

}  // namespace halfwise
