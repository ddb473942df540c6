#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "ops/types.h"

namespace halfwise {

/// Which of a node's inputs and outputs become 16-bit when the node does: every FP32 one that its schema allows.
struct Narrowing {
  DType half = DType::kF16;
  std::vector<bool> inputs;
  std::vector<bool> outputs;
};

/// By node id, for each node of an FP32 model that can be made 16-bit.
using Narrowings = std::unordered_map<std::string, Narrowing>;

/// The 16-bit type that a node is to have if it is narrowed; kUndefined if it must not be.
using HalfChoice = std::function<DType(const Node&)>;

/// The model's own Casts keep their target, and If, Loop and Scan keep their types: only the nodes inside them change.
/// Foreign nodes and sequences stay FP32.
Narrowings find_narrowings(const Model& model, const Types& types, const HalfChoice& choose);

/// Whether the node takes its input in whatever type it comes, with the same result: a Cast, Shape or Size.
bool reads_any_type(const Node& node);

}  // namespace halfwise
