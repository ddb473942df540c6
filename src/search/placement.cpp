#include "search/placement.h"

#include <algorithm>

namespace halfwise {
namespace {

bool has_dynamic_inputs(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [](const Port& port) {
    return !port.shape || std::ranges::any_of(*port.shape, [](const Axis& axis) { return !axis.size; });
  });
}

/// Whether the node's kernel takes that input in the CPU's memory.
bool reads_on_cpu(const Node& node, size_t input) {
  return node.is_any({"ConstantOfShape", "Range"}) ||
         (input > 0 && node.is_any({"Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK",
                                    "Trilu", "Unsqueeze", "Upsample"}));
}

}  // namespace

Placement place_nodes(const Model& model, const Workload& workload, [[maybe_unused]] const Target& target) {
  Placement placement;
  const bool is_dynamic = has_dynamic_inputs(model.graph);
  bool copies = false;
  for_each_node(model.graph, [&](const Node& node) {
    if (!workload.nodes.contains(node.id())) return;
    const auto reads = [&](const std::unordered_set<std::string>& tensors) {
      return std::ranges::any_of(node.inputs, [&](const std::string& input) { return tensors.contains(input); });
    };
    if (!node.subgraphs().empty()) {
      placement.on_cpu.insert(node.id());
    } else if (node.is_any({"Shape", "Size"})) {
      if (is_dynamic) placement.on_shapes.insert(node.id());
      return;
    } else if (workload.work_of(&node) == nullptr) {
      bool stays_on_cpu = !reads(placement.from_shapes) && !node.is_any({"ConstantOfShape", "Range"});
      stays_on_cpu = stays_on_cpu &&
                     (node.inputs.empty() || placement.on_shapes.contains(node.inputs[0]) || !reads_on_cpu(node, 1));
      if (!reads(placement.on_shapes) && !reads(placement.from_shapes)) return;
      (stays_on_cpu ? placement.on_shapes : placement.from_shapes).insert(node.id());
      if (stays_on_cpu) return;
    }
    for (size_t index = 0; index < node.inputs.size(); ++index)
      copies = copies || (placement.on_shapes.contains(node.inputs[index]) && !reads_on_cpu(node, index));
  });
  placement.allows_cuda_graph = !copies && placement.on_cpu.empty() && !workload.data_decides;
  return placement;
}

}  // namespace halfwise
