#include "rewrite/positive_scales.h"

#include "graph/index.h"
#include "rewrite/replace_nodes.h"
#include "runtime/runner.h"

namespace halfwise {
namespace {

Tensor dequantized(const Node& node, const GraphIndex& index, const Model& source, const Devices& devices) {
  Model model{{"weight", {}, {{node.id()}}, {}, {node}, ""}, source.opsets, source.ir_version, ""};
  for (const std::string& input : node.inputs) {
    if (input.empty()) continue;
    if (index.weight(input) == nullptr || !node.is("DequantizeLinear"))
      throw InputError(
          "{} has a negative scale, which TensorRT's parser refuses; quantize the model again, or give another "
          "--target",
          node.label());
    model.graph.weights.push_back(*index.weight(input));
  }
  return Runner(std::move(model), devices, devices.cpu()).run({})[0];
}

}  // namespace

Model with_positive_scales(Model model, const Devices& devices) {
  constexpr float kTiny = 0x1p-100F;
  const GraphIndex index(model.graph);
  NameSource names(model.graph);
  model.graph = with_nodes_replaced(model.graph, [&](Node node, Graph& graph) {
    const Weight* scale = node.is_any({"QuantizeLinear", "DequantizeLinear"}) ? index.weight(node.inputs[1]) : nullptr;
    const std::span<const float> values = scale != nullptr && scale->tensor.dtype() == DType::kF32
                                              ? scale->tensor.elements<const float>()
                                              : std::span<const float>();
    if (std::ranges::any_of(values, [](float value) { return value < 0; })) {
      graph.weights.push_back({node.id(), dequantized(node, index, model, devices)});
      return;
    }
    if (std::ranges::count(values, 0.0F) > 0) {
      std::vector<float> positive(values.size());
      std::ranges::replace_copy(values, positive.begin(), 0.0F, kTiny);
      node.inputs[1] = names.fresh(scale->name + "_positive");
      graph.weights.push_back({node.inputs[1], Tensor::of_floats(positive, scale->tensor.shape())});
    }
    graph.nodes.push_back(std::move(node));
  });
  return model;
}

}  // namespace halfwise
