#include "rewrite/kernel_faults.h"

#include <algorithm>
#include <utility>

#include "graph/index.h"
#include "rewrite/replace_nodes.h"

namespace halfwise {
namespace {

/// The WebGPU provider reads the channels of a Conv in fours, or else in threes if it can. That is right only if there
/// are three. A pointwise or grouped Conv has another kernel, and so has one whose filters do not come in fours.
const Tensor* misread_weights(const Node& node, const GraphIndex& graph, const Target& target) {
  if (!node.is("Conv") || target.table() == nullptr || !target.table()->faults.contains("Conv/channels-of-three"))
    return nullptr;
  const Weight* weight = graph.weight(node.inputs[1]);
  if (weight == nullptr || weight->tensor.shape().size() < 3 || node.get<int64_t>("group", 1) != 1) return nullptr;
  const Dims& shape = weight->tensor.shape();
  const auto all_are = [&](const char* attribute, int64_t value) {
    return std::ranges::all_of(node.get<Dims>(attribute, {}), [value](int64_t each) { return each == value; });
  };
  const bool pointwise = element_count(shape, 2, rank_of(shape)) == 1 && all_are("strides", 1) && all_are("pads", 0);
  const bool in_threes = shape[1] > 3 && shape[1] % 3 == 0 && shape[1] % 4 != 0 && shape[0] % 4 == 0;
  return in_threes && !pointwise && weight->tensor.size() > 0 ? &weight->tensor : nullptr;
}

Tensor with_zero_channels(const Tensor& weights, int64_t added) {
  Dims shape = weights.shape();
  const std::vector<double> values = weights.to_doubles();
  const int64_t run = weights.size() / shape[0];
  shape[1] += added;
  std::vector<float> padded(element_count(shape), 0);
  for (int64_t filter = 0; filter < shape[0]; ++filter)
    std::copy_n(values.begin() + filter * run, run, padded.begin() + filter * (std::ssize(padded) / shape[0]));
  return Tensor::of_floats(padded, shape).converted(weights.dtype());
}

}  // namespace

std::vector<std::string> find_faulty_nodes(const Model& model, const Target& target) {
  const GraphIndex graph(model.graph);
  std::vector<std::string> labels;
  for (const Node* node : graph.nodes()) {
    if (misread_weights(*node, graph, target) != nullptr) labels.push_back(node->label());
  }
  return labels;
}

Model with_faults_avoided(Model model, const Target& target) {
  if (find_faulty_nodes(model, target).empty()) return model;
  const GraphIndex index(model.graph);
  NameSource names(model.graph);
  model.graph = with_nodes_replaced(model.graph, [&](Node node, Graph& graph) {
    if (const Tensor* weights = misread_weights(node, index, target)) {
      const int64_t rank = rank_of(weights->shape());
      Dims pads(2 * rank, 0);
      pads[rank + 1] = 4 - weights->shape()[1] % 4;
      Node pad{"Pad", {node.inputs[0]}, {names.fresh(node.id() + "_padded")}, {}, names.fresh(node.id() + "/pad")};
      if (model.opset() < 11) {
        pad.attributes["pads"] = pads;
      } else {
        pad.inputs.push_back(names.fresh(node.id() + "_pads"));
        graph.weights.push_back({pad.inputs[1], Tensor::of_ints(pads, {2 * rank})});
      }
      graph.weights.push_back({names.fresh(node.inputs[1] + "_padded"), with_zero_channels(*weights, pads[rank + 1])});
      node.inputs[0] = pad.id();
      node.inputs[1] = graph.weights.back().name;
      graph.nodes.push_back(std::move(pad));
    }
    graph.nodes.push_back(std::move(node));
  });
  return model;
}

}  // namespace halfwise
