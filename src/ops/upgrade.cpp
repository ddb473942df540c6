#include "ops/upgrade.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "ops/types.h"

namespace halfwise {
namespace {

/// An attribute that later became an input. A name that ends in '*' is a prefix of operators.
struct Moved {
  std::string_view op;
  std::string_view attribute;
  size_t input;
  int64_t since;
};

constexpr std::array<Moved, 16> kMoved = {{{"DFT", "axis", 2, 20},
                                           {"Clip", "min", 1, 11},
                                           {"Clip", "max", 2, 11},
                                           {"Dropout", "ratio", 1, 12},
                                           {"Pad", "pads", 1, 11},
                                           {"Pad", "value", 2, 11},
                                           {"Reduce*", "axes", 1, 18},
                                           {"ReduceSum", "axes", 1, 13},
                                           {"Slice", "starts", 1, 10},
                                           {"Slice", "ends", 2, 10},
                                           {"Slice", "axes", 3, 10},
                                           {"Split", "split", 1, 13},
                                           {"Squeeze", "axes", 1, 13},
                                           {"TopK", "k", 1, 10},
                                           {"Unsqueeze", "axes", 1, 13},
                                           {"Upsample", "scales", 1, 9}}};

/// The first IR version that may have an opset.
int64_t ir_version_for(int64_t opset) {
  constexpr std::array<int64_t, 10> kFirstOpsets = {9, 10, 11, 12, 15, 19, 21, 23, 24, 25};  // of IR 4, 5, ...
  return 3 + std::ranges::count_if(kFirstOpsets, [&](int64_t first) { return first <= opset; });
}

class Upgrader {
 public:
  Upgrader(const Model& model, int64_t to, const Types& types)
      : from_(model.opset()), to_(to), types_(types), names_(model.graph) {}

  Graph rewrite(Graph graph) {
    for (Node& node : std::exchange(graph.nodes, {})) {
      rewrite_subgraphs(node, [this](const Graph& nested) { return rewrite(nested); });
      if (node.is("DFT") && crosses(20) && node.inputs.size() < 3) node.attributes.emplace("axis", int64_t{1});
      if (node.domain.empty()) {
        move_attributes(node, graph);
        respell(node, graph);
      }
      const bool flattens = crosses(13) && (node.is("Softmax") || node.is("LogSoftmax") || node.is("Hardmax"));
      if (flattens && node.get<int64_t>("axis", 1) != -1) {
        add_flattened(std::move(node), graph);
      } else {
        graph.nodes.push_back(std::move(node));
      }
    }
    return graph;
  }

 private:
  [[nodiscard]] bool crosses(int64_t opset) const { return from_ < opset && opset <= to_; }

  [[nodiscard]] Tensor as_tensor(const Attribute& attribute, const Node& node) const {
    if (const auto* one = std::get_if<int64_t>(&attribute))
      return Tensor::of_ints({*one}, node.is("DFT") ? Dims{} : Dims{1});
    if (const auto* one = std::get_if<float>(&attribute))
      return Tensor::scalar(*one, types_.contains(node.inputs[0]) ? types_.at(node.inputs[0]) : DType::kF32);
    if (const auto* many = std::get_if<Dims>(&attribute)) return Tensor::of_ints(*many, {std::ssize(*many)});
    if (const auto* many = std::get_if<std::vector<float>>(&attribute))
      return Tensor::of_floats(*many, {std::ssize(*many)});
    throw InputError("{} has an attribute of the wrong kind; export the model again", node.label());
  }

  void move_attributes(Node& node, Graph& graph) {
    for (const auto& [op, attribute, input, since] : kMoved) {
      const bool matches = op.ends_with('*') ? node.op.starts_with(op.substr(0, op.size() - 1)) : node.op == op;
      const auto found = node.attributes.find(attribute);
      if (!matches || !crosses(since) || found == node.attributes.end()) continue;
      node.inputs.resize(std::max(node.inputs.size(), input + 1));
      node.inputs[input] = names_.fresh(node.id() + "_" + found->first);
      graph.weights.push_back({node.inputs[input], as_tensor(found->second, node)});
      node.attributes.erase(found);
    }
  }

  void respell(Node& node, Graph& graph) {
    const auto mode = node.get<std::string>("mode", "");
    if (node.is("Upsample") && crosses(10)) node.op = "Resize";
    if (node.is("Resize") && crosses(11)) {
      node.inputs.insert(node.inputs.begin() + 1, to_ < 13 ? names_.fresh(node.id() + "_roi") : "");
      if (to_ < 13) graph.weights.push_back({node.inputs[1], Tensor(DType::kF32, {0})});
      node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
      node.attributes["nearest_mode"] = std::string("floor");
    }
    if (node.is("Resize") && crosses(13) && node.inputs.size() == 4 && !node.inputs[3].empty()) node.inputs[2].clear();
    if (((node.is("GridSample") && crosses(20)) || node.is("Resize")) && mode.starts_with("bi"))
      node.attributes["mode"] = mode.substr(2);
    if (node.is("RoiAlign") && crosses(16))
      node.attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
    if (node.is("Scatter") && crosses(11)) node.op = "ScatterElements";
    if (node.is("Split") && crosses(18) && (node.inputs.size() < 2 || node.inputs[1].empty())) {
      node.attributes["num_outputs"] = std::ssize(node.outputs);
    }
    if (node.is("BatchNormalization") && crosses(9)) node.attributes.erase("spatial");
    const bool dropped = node.get<std::string>("coordinate_transformation_mode", "") == "tf_half_pixel_for_nn";
    if ((dropped && crosses(13)) || (node.is("GroupNormalization") && crosses(21)) || (node.is("Scan") && crosses(9))) {
      throw InputError("opset {} has no equivalent of {}; export the model at that opset, or pass --opset {}", to_,
                       node.label(), from_);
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

  int64_t from_;
  int64_t to_;
  const Types& types_;
  NameSource names_;
};

}  // namespace

Model upgrade(Model model, int64_t opset, const Types& types) {
  if (model.opset() >= opset) return model;
  model.graph = Upgrader(model, opset, types).rewrite(model.graph);
  model.opsets[""] = opset;
  model.ir_version = std::max(model.ir_version, ir_version_for(opset));
  return model;
}

Model upgrade(Model model, int64_t opset) {
  if (model.opset() >= opset) return model;
  const Types types = infer_types(model);
  return upgrade(std::move(model), opset, types);
}

}  // namespace halfwise
