// What a model has to do for its samples, as shapes and counts. Nothing is computed but what decides a shape or a
// branch.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "ops/types.h"
#include "runtime/devices.h"
#include "samples/samples.h"

namespace halfwise {

/// The executions of a node that have the same shapes.
struct NodeRuns {
  std::vector<Dims> inputs;  // an omitted one has no elements
  std::vector<Dims> outputs;
  double multiply_adds = 0;  // of each
  double count = 0;
};

struct NodeWork {
  std::vector<NodeRuns> runs;
  bool is_static = true;     // it depends on weights and shapes alone
  bool is_view = true;       // it moves nothing
  bool is_pointwise = true;  // each element follows from those at the same place
};

/// Summed over the samples.
struct TensorWork {
  double elements = 0;
  double count = 0;  // of the times that it is given or written
};

struct Workload {
  std::unordered_map<std::string, NodeWork> nodes;  // that ran, by id
  std::unordered_map<std::string, TensorWork> tensors;
  Types types;
  double samples = 0;
  bool data_decides = false;  // some shape or branch

  /// Null unless the node ran, and depends on the data.
  [[nodiscard]] const NodeWork* work_of(const Node* node) const;
  [[nodiscard]] bool is_matmul_or_conv(const Node* node) const;
  [[nodiscard]] TensorWork tensor(const std::string& name) const;
};

Workload measure_workload(const Model& model, std::span<const Sample> samples, const Devices& devices);

}  // namespace halfwise
