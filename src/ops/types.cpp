#include "ops/types.h"

#include <algorithm>

#include "ops/schema.h"
#include "tensor/error.h"

namespace halfwise {
namespace {

using Bindings = std::array<DType, Schema::kMostVariables>;

class Inference {
 public:
  explicit Inference(int64_t opset) : opset_(opset) {}

  Types run(const Graph& graph) {
    visit(graph);
    return std::move(types_);
  }

 private:
  void visit(const Graph& graph) {
    for (const Port& input : graph.inputs) {
      if (input.dtype != DType::kUndefined || !types_.contains(input.name)) types_[input.name] = input.dtype;
    }
    for (const Weight& weight : graph.weights) types_[weight.name] = weight.tensor.dtype();
    for (const Node& node : graph.nodes) visit(node);
    for (const Port& output : graph.outputs) {
      const DType found = types_.at(output.name);
      if (found == DType::kUndefined) types_[output.name] = output.dtype;
      if (found == DType::kUndefined || output.dtype == DType::kUndefined || found == output.dtype) continue;
      throw InputError(
          "the output '{}' is declared as {}, but is computed as {}; add a Cast or convert the model again",
          output.name, name_of(output.dtype), name_of(found));
    }
  }

  void visit(const Node& node) {
    const Schema* schema = find_schema(node, opset_);
    const Bindings bindings = schema != nullptr ? bind(node, *schema) : Bindings{};
    for (const Graph* nested : node.subgraphs()) {
      // A body's inputs may be untyped. They line up with the node's from the end.
      for (size_t back = 1; back <= std::min(nested->inputs.size(), node.inputs.size()); ++back) {
        types_[nested->inputs[nested->inputs.size() - back].name] = types_[node.inputs[node.inputs.size() - back]];
      }
      visit(*nested);
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      types_[node.outputs[index]] = schema != nullptr ? output_type(node, *schema, bindings, index) : DType::kUndefined;
    }
  }

  Bindings bind(const Node& node, const Schema& schema) {
    if (node.inputs.size() < schema.least_inputs || node.inputs.size() > schema.most_inputs || node.outputs.empty() ||
        node.outputs.size() > schema.most_outputs) {
      throw InputError("{} has {} inputs and {} outputs, which opset {} does not allow; export the model again",
                       node.label(), node.inputs.size(), node.outputs.size(), opset_);
    }
    Bindings bindings = {};
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const DType type = types_[node.inputs[index]];
      const int variable = schema.input_variable(index);
      if (type == DType::kUndefined || variable == Schema::kFree) continue;
      if (!schema.allows(variable, type)) {
        throw InputError(
            "{} reads '{}' as {}, which opset {} does not allow there; add a Cast or convert the model again",
            node.label(), node.inputs[index], name_of(type), opset_);
      }
      if (bindings[variable] != DType::kUndefined && bindings[variable] != type) {
        throw InputError("{} mixes {} with the {} of '{}'; add a Cast or convert the model again", node.label(),
                         name_of(bindings[variable]), name_of(type), node.inputs[index]);
      }
      bindings[variable] = type;
    }
    return bindings;
  }

  DType output_type(const Node& node, const Schema& schema, const Bindings& bindings, size_t index) {
    const int variable = schema.output_variable(index);
    if (variable == Schema::kFree) {  // If, Loop and Scan, whose outputs line up with their body's from the end
      const std::vector<const Graph*> bodies = node.subgraphs();
      const size_t back = node.outputs.size() - index;
      if (bodies.empty() || back > bodies[0]->outputs.size()) return DType::kUndefined;
      return types_.at(bodies[0]->outputs[bodies[0]->outputs.size() - back].name);
    }
    if (bindings[variable] != DType::kUndefined) return bindings[variable];
    if (schema.only_type(variable) != DType::kUndefined) return schema.only_type(variable);
    if (const auto* code = node.find<int64_t>(type_attribute(node))) return dtype_from_onnx(*code);
    if (const auto* value = node.find<Tensor>("value")) return value->dtype();
    if (node.op.ends_with("Like")) return bindings[0];
    const bool read_but_unknown = schema.inputs.find(static_cast<char>('a' + variable)) != std::string_view::npos;
    return read_but_unknown ? DType::kUndefined : DType::kF32;  // ONNX's default for statistics and generators
  }

  int64_t opset_;
  Types types_;
};

}  // namespace

std::string_view type_attribute(const Node& node) {
  for (const std::string_view name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    if (node.get<int64_t>(name, 0) != 0) return name;
  }
  return {};
}

Types infer_types(const Model& model) { return Inference(model.opset()).run(model.graph); }

}  // namespace halfwise
