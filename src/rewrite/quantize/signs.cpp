#include "rewrite/quantize/signs.h"

namespace halfwise {

std::unordered_set<std::string> find_never_negative(const Graph& graph, const GraphIndex& index) {
  std::unordered_set<std::string> found;
  const auto has_no_negative = [&](const std::string& tensor) {
    const Weight* weight = index.weight(tensor);
    if (weight == nullptr) return found.contains(tensor);
    constexpr int64_t kMostScanned = 1 << 16;
    return weight->tensor.size() <= kMostScanned &&
           std::ranges::all_of(weight->tensor.to_doubles(), [](double value) { return value >= 0; });
  };
  const auto gives_no_negative = [&](const Node& node) {
    if (node.is_any({"Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Softplus"})) return true;
    if (node.is("Max")) return std::ranges::any_of(node.inputs, has_no_negative);
    if (node.is("Clip"))
      return node.inputs.size() > 1 && has_no_negative(node.inputs[1]) &&
             (node.inputs.size() < 3 || node.inputs[2].empty() || has_no_negative(node.inputs[2]));
    if (node.is_any({"Add", "Concat", "Div", "Min", "Mul", "Sum"}))
      return std::ranges::all_of(node.inputs, has_no_negative);
    const bool interpolates =
        node.is("Resize") && node.get<std::string>("mode", "") != "cubic" && node.get("extrapolation_value", 0.0F) >= 0;
    return (interpolates ||
            node.is_any({"AveragePool", "DepthToSpace", "Expand", "Flatten", "Gather", "GlobalAveragePool",
                         "GlobalMaxPool", "Identity", "MaxPool", "ReduceMax", "ReduceMean", "Reshape", "Slice",
                         "SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze"})) &&
           has_no_negative(node.inputs[0]);
  };
  for (const Node& node : graph.nodes) {
    if (gives_no_negative(node)) found.insert(node.outputs.begin(), node.outputs.end());
  }
  found.erase("");
  return found;
}

}  // namespace halfwise
