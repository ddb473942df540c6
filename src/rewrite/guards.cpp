#include "rewrite/guards.h"

#include <cmath>

#include "graph/index.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

bool is_guard(const Weight* weight) {
  constexpr float kLeastHeld = 3e-6F;  // below it, FP16's steps are over 2% of the number
  if (weight == nullptr || weight->tensor.dtype() != DType::kF32 || weight->tensor.size() == 0) return false;
  return std::ranges::all_of(weight->tensor.elements<float>(),
                             [](float value) { return value != 0 && std::abs(value) < kLeastHeld; });
}

}  // namespace

std::set<std::string> find_guarded_nodes(const Graph& graph) {
  const GraphIndex index(graph);
  std::set<std::string> nodes;
  std::set<std::string> tensors;  // that may be as small as a guard, or as large as its inverse
  for (const Node* node : index.nodes()) {
    const auto count = [&](const auto& test) { return std::ranges::count_if(node->inputs, test); };
    const bool applies = node->is_any({"Add", "Sub", "Sum", "Max", "Min", "Clip", "Where", "Less", "LessOrEqual",
                                       "Greater", "GreaterOrEqual"}) &&
                         count([&](const std::string& input) { return is_guard(index.weight(input)); }) > 0;
    const bool reads = count([&](const std::string& input) { return tensors.contains(input); }) > 0;
    if ((!applies && !reads) || is_matmul_or_conv(*node)) continue;
    nodes.insert(node->id());
    const bool is_alone = count([&](const std::string& input) { return index.weight(input) == nullptr; }) == 1;
    const bool passes_on = node->is_any({"Mul", "Div", "Pow"})
                               ? is_alone
                               : node->is_any({"Sqrt", "Reciprocal", "Cast", "Identity", "Reshape", "Transpose",
                                               "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Clip", "Min"});
    if (applies || passes_on) tensors.insert(node->id());
  }
  return nodes;
}

std::set<std::string> find_products_before_logs(const Graph& graph) {
  constexpr int kDepth = 256;
  const GraphIndex index(graph);
  const auto is_passable = [](const Node& node) {
    return is_matmul_or_conv(node) ||
           node.is_any({"Abs",   "Add",   "Cast", "Clip",    "Concat",   "Div",       "Gather",          "Max",
                        "Mul",   "Neg",   "Pad",  "Pow",     "ReduceL2", "ReduceSum", "ReduceSumSquare", "Reshape",
                        "Slice", "Split", "Sqrt", "Squeeze", "Sub",      "Transpose", "Unsqueeze"});
  };
  std::set<std::string> products;
  for (const std::string& id : find_guarded_nodes(graph)) {
    if (!index.writer(id)->is("Log")) continue;
    for (const std::string& tensor : index.sources(index.writer(id)->inputs[0], is_passable, kDepth)) {
      if (index.writer(tensor) != nullptr && is_matmul_or_conv(*index.writer(tensor))) products.insert(tensor);
    }
  }
  return products;
}

}  // namespace halfwise
