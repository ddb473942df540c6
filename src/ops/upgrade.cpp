#include "ops/upgrade.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/types.h"
#include "tensor/error.h"

namespace halfwise {
namespace {

/// An attribute that later became an input. A name that ends in '*' is a prefix of operators.
struct Moved {
  std::string_view op;
  std::string_view attribute;
  size_t input;
};

constexpr std::array<Moved, 14> kMoved = {{{"Clip", "min", 1},
                                           {"Clip", "max", 2},
                                           {"Dropout", "ratio", 1},
                                           {"Pad", "pads", 1},
                                           {"Pad", "value", 2},
                                           {"Reduce*", "axes", 1},
                                           {"Slice", "starts", 1},
                                           {"Slice", "ends", 2},
                                           {"Slice", "axes", 3},
                                           {"Split", "split", 1},
                                           {"Squeeze", "axes", 1},
                                           {"TopK", "k", 1},
                                           {"Unsqueeze", "axes", 1},
                                           {"Upsample", "scales", 1}}};

class Upgrader {
 public:
  explicit Upgrader(const Model& model) : opset_(model.opset()), types_(infer_types(model)), names_(model.graph) {}

  Graph rewrite(Graph graph) {
    for (Node& node : std::exchange(graph.nodes, {})) {
      rewrite_subgraphs(node, [this](const Graph& nested) { return rewrite(nested); });
      if (node.domain.empty()) {
        move_attributes(node, graph);
        respell(node);
      }
      const bool flattens = opset_ < 13 && (node.is("Softmax") || node.is("LogSoftmax") || node.is("Hardmax"));
      if (flattens && node.get<int64_t>("axis", 1) != -1) {
        add_flattened(std::move(node), graph);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
    return graph;
  }

 private:
  [[nodiscard]] Tensor as_tensor(const Attribute& attribute, const Node& node) const {
    if (const auto* one = std::get_if<int64_t>(&attribute)) return Tensor::of_ints({*one}, {1});
    if (const auto* one = std::get_if<float>(&attribute)) return Tensor::scalar(*one, types_.at(node.inputs[0]));
    if (const auto* many = std::get_if<Dims>(&attribute)) return Tensor::of_ints(*many, {std::ssize(*many)});
    if (const auto* many = std::get_if<std::vector<float>>(&attribute))
      return Tensor::of_floats(*many, {std::ssize(*many)});
    throw InputError("{} has an attribute of the wrong kind; export the model again", node.label());
  }

  void move_attributes(Node& node, Graph& graph) {
    for (const auto& [op, attribute, input] : kMoved) {
      const bool matches = op.ends_with('*') ? node.op.starts_with(op.substr(0, op.size() - 1)) : node.op == op;
      const auto found = node.attributes.find(attribute);
      if (!matches || found == node.attributes.end()) continue;
      node.inputs.resize(std::max(node.inputs.size(), input + 1));
      node.inputs[input] = names_.fresh(node.id() + "_" + found->first);
      graph.weights.push_back({node.inputs[input], as_tensor(found->second, node)});
      node.attributes.erase(found);
    }
  }

  void respell(Node& node) const {
    const auto mode = node.get<std::string>("mode", "");
    if (node.is("Upsample") || (node.is("Resize") && opset_ < 11)) {
      node.op = "Resize";
      node.inputs.insert(node.inputs.begin() + 1, "");
      node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
      node.attributes["nearest_mode"] = std::string("floor");
    }
    if ((node.is("GridSample") || node.is("Resize")) && mode.starts_with("bi"))
      node.attributes["mode"] = mode.substr(2);
    if (node.is("Scatter")) node.op = "ScatterElements";
    if (node.is("Split") && opset_ < 18 && (node.inputs.size() < 2 || node.inputs[1].empty())) {
      node.attributes["num_outputs"] = std::ssize(node.outputs);
    }
    if (node.is("BatchNormalization")) node.attributes.erase("spatial");
    const bool dropped = node.get<std::string>("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn";
    if (dropped || (node.is("GroupNormalization") && opset_ < 21)) {
      throw InputError("BF16 needs opset {}, where {} has no equivalent; export the model at that opset", kBf16Opset,
                       node.label());
    }
  }

  /// The old softmax works on all axes from `axis` on, taken as one.
  void add_flattened(Node node, Graph& graph) {
    const std::string input = node.inputs[0];
    const std::string output = node.id();
    const std::string shape = names_.fresh(output + "_shape");
    node.inputs[0] = names_.fresh(output + "_rows");
    node.outputs[0] = names_.fresh(output + "_flat");
    graph.nodes.push_back({"Shape", {input}, {shape}, {}, names_.fresh(shape + "/shape")});
    graph.nodes.push_back(
        {"Flatten", {input}, node.inputs, {{"axis", node.get<int64_t>("axis", 1)}}, names_.fresh(output + "/flatten")});
    node.attributes["axis"] = int64_t{-1};
    graph.nodes.push_back(node);
    graph.nodes.push_back({"Reshape", {node.id(), shape}, {output}, {}, names_.fresh(output + "/reshape")});
  }

  int64_t opset_;
  Types types_;
  NameSource names_;
};

}  // namespace

Model upgrade_for_bf16(Model model) {
  if (model.opset() >= kBf16Opset) return model;
  constexpr int64_t kIrOfThatOpset = 10;
  model.graph = Upgrader(model).rewrite(model.graph);
  model.opsets[""] = kBf16Opset;
  model.ir_version = std::max(model.ir_version, kIrOfThatOpset);
  return model;
}

}  // namespace halfwise
