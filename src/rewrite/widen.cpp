#include "rewrite/widen.h"

#include "ops/types.h"

namespace halfwise {
namespace {

void widen(Tensor& tensor) { tensor = tensor.converted(widened(tensor.dtype())); }

Graph widen_graph(Graph graph) {
  for (Port& input : graph.inputs) input.dtype = widened(input.dtype);
  for (Port& output : graph.outputs) output.dtype = widened(output.dtype);
  for (Weight& weight : graph.weights) widen(weight.tensor);
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* tensor = std::get_if<Tensor>(&attribute)) widen(*tensor);
      if (name == type_attribute(node) && is_half(dtype_from_onnx(std::get<int64_t>(attribute)))) {
        attribute = static_cast<int64_t>(DType::kF32);
      }
    }
    rewrite_subgraphs(node, widen_graph);
  }
  return graph;
}

}  // namespace

Model widen(Model model) {
  model.graph = widen_graph(std::move(model.graph));
  return model;
}

bool has_half_types(const Model& model) {
  return std::ranges::any_of(infer_types(model), [](const auto& entry) { return is_half(entry.second); });
}

}  // namespace halfwise
