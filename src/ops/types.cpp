#include "ops/types.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/foreign.h"
#include "ops/schema.h"

namespace halfwise {
namespace {

using Bindings = std::array<DType, Schema::kMostVariables>;

/// `tensor` is `found` where `reader` needs `wanted`.
[[noreturn]] void refuse(const InputError& finding, const std::string& reader, const std::string& tensor, DType found,
                         DType wanted) {
  if (found != wanted && widened(found) == DType::kF32 && widened(wanted) == DType::kF32)
    throw TypeClash(finding, reader, tensor, wanted);
  throw InputError("{}; add a Cast or convert the model again", finding.what());
}

class Inference {
 public:
  explicit Inference(const Model& model) : model_(model), opset_(model.opset()) {}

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
      refuse(InputError("the output '{}' is declared as {}, but is computed as {}", output.name, name_of(output.dtype),
                        name_of(found)),
             "", output.name, found, output.dtype);
    }
  }

  void visit(const Node& node) {
    if (is_foreign(node, opset_)) {
      std::vector<DType> inputs;
      for (const std::string& input : node.inputs) inputs.push_back(types_[input]);
      const std::vector<DType> outputs = foreign_types(node, model_, inputs);
      for (size_t index = 0; index < outputs.size(); ++index) types_[node.outputs[index]] = outputs[index];
      return;
    }
    const Schema& schema = *find_schema(node, opset_);
    const Bindings bindings = bind(node, schema);
    if (!node.subgraphs().empty()) return visit_bodies(node);
    if (visit_container(node)) return;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (!node.outputs[index].empty()) types_[node.outputs[index]] = output_type(node, schema, bindings, index);
    }
  }

  /// A body's inputs and outputs, which may be untyped, line up with the node's from the end.
  void visit_bodies(const Node& node) {
    const bool maps = node.is("SequenceMap");
    for (const std::string& output : node.outputs) types_[output] = DType::kUndefined;
    for (const Graph* body : node.subgraphs()) {
      for (size_t back = 1; back <= std::min(body->inputs.size(), node.inputs.size()); ++back) {
        const std::string& inner = (body->inputs.end() - static_cast<ptrdiff_t>(back))->name;
        inherit(inner, node.inputs[node.inputs.size() - back]);
        if (maps) types_[inner] = contents_of(inner).elements;
      }
      visit(*body);
      for (size_t back = 1; back <= std::min(body->outputs.size(), node.outputs.size()); ++back) {
        const std::string& outer = node.outputs[node.outputs.size() - back];
        // An empty optional in one branch does not tell what the other holds.
        if (outer.empty() || contents_of(outer).elements != DType::kUndefined) continue;
        inherit(outer, (body->outputs.end() - static_cast<ptrdiff_t>(back))->name);
        if (maps) contents_[outer] = {std::exchange(types_[outer], DType::kContainer), true};
      }
    }
  }

  Bindings bind(const Node& node, const Schema& schema) {
    if (node.inputs.size() < schema.least_inputs || node.inputs.size() > schema.most_inputs || node.outputs.empty() ||
        node.outputs.size() > schema.most_outputs) {
      throw InputError("{} has {} inputs and {} outputs, which opset {} does not allow; export the model again",
                       node.label(), node.inputs.size(), node.outputs.size(), opset_);
    }
    Bindings bindings = {};
    std::array<size_t, Schema::kMostVariables> binders = {};  // the last input of each variable
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const DType type = types_[node.inputs[index]];
      const int variable = schema.input_variable(index);
      if (type == DType::kUndefined || variable == Schema::kFree) continue;
      if (!schema.allows(variable, type)) {
        refuse(InputError("{} reads '{}' as {}, which opset {} does not allow there", node.label(), node.inputs[index],
                          name_of(type), opset_),
               node.id(), node.inputs[index], type,
               schema.allows(variable, DType::kF32) ? DType::kF32 : DType::kUndefined);
      }
      if (bindings[variable] != DType::kUndefined && bindings[variable] != type) {
        // The converter meant the node to be 16-bit, so it is the FP32 operand that is left over.
        const bool is_first = bindings[variable] == DType::kF32;
        refuse(InputError("{} mixes {} with the {} of '{}'", node.label(), name_of(bindings[variable]), name_of(type),
                          node.inputs[index]),
               node.id(), node.inputs[is_first ? binders[variable] : index], is_first ? bindings[variable] : type,
               is_first ? type : bindings[variable]);
      }
      bindings[variable] = type;
      binders[variable] = index;
    }
    return bindings;
  }

  DType output_type(const Node& node, const Schema& schema, const Bindings& bindings, size_t index) {
    const int variable = schema.output_variable(index);
    if (variable == Schema::kFree) return DType::kUndefined;
    if (bindings[variable] != DType::kUndefined) return bindings[variable];
    if (schema.only_type(variable) != DType::kUndefined) return schema.only_type(variable);
    if (const auto* code = node.find<int64_t>(type_attribute(node))) return dtype_from_onnx(*code);
    if (const auto* value = node.find<Tensor>("value")) return value->dtype();
    if (const std::optional<size_t> model = type_source(node)) return types_[node.inputs[*model]];
    if (node.is_any({"QuantizeLinear", "Pack"})) return DType::kU8;
    if (node.is("Multinomial")) return DType::kI32;
    const bool read_but_unknown = schema.inputs.find(static_cast<char>('a' + variable)) != std::string_view::npos;
    return read_but_unknown ? DType::kUndefined : DType::kF32;  // ONNX's default for statistics and generators
  }

  /// What a sequence or an optional holds.
  struct Contents {
    DType elements = DType::kUndefined;
    bool are_listed = false;  // it is a sequence, or an optional one
  };

  Contents contents_of(const std::string& tensor) {
    return types_[tensor] == DType::kContainer ? contents_[tensor] : Contents{types_[tensor], false};
  }

  void inherit(const std::string& tensor, const std::string& source) {
    types_[tensor] = types_[source];
    if (types_[source] == DType::kContainer) contents_[tensor] = contents_[source];
  }

  /// False unless the node is one of those that make or open containers.
  bool visit_container(const Node& node) {
    const std::string& output = node.outputs[0];
    const std::string first = node.inputs.empty() ? "" : node.inputs[0];
    Contents contents = contents_of(first);
    if (node.is_any({"SequenceAt", "ConcatFromSequence"}) || (node.is("OptionalGetElement") && !contents.are_listed)) {
      types_[output] = contents.elements;
      return true;
    }
    if (node.is("SequenceEmpty")) contents.elements = dtype_from_onnx(node.get<int64_t>("dtype", 1));
    if (node.is_any({"SequenceEmpty", "SequenceConstruct", "SplitToSequence", "SequenceInsert", "SequenceErase"})) {
      contents.are_listed = true;
    } else if (!node.is_any({"Optional", "OptionalGetElement"}) &&
               !(node.is("Identity") && types_[first] == DType::kContainer)) {
      return false;
    }
    types_[output] = DType::kContainer;
    contents_[output] = contents;
    return true;
  }

  const Model& model_;
  int64_t opset_;
  Types types_;
  std::unordered_map<std::string, Contents> contents_;
};

}  // namespace

std::string_view type_attribute(const Node& node) {
  for (const std::string_view name : {"to", "dtype", "output_dtype", "output_datatype", "output_type"}) {
    if (node.get<int64_t>(name, 0) != 0) return name;
  }
  return {};
}

std::optional<size_t> type_source(const Node& node) {
  if (node.is("DequantizeLinear")) return 1;
  const bool stateless = node.is("LinearAttention") && (node.inputs.size() < 4 || node.inputs[3].empty());
  if (stateless || node.is_any({"EyeLike", "RandomNormalLike", "RandomUniformLike", "Bernoulli"})) return 0;
  return std::nullopt;
}

Types infer_types(const Model& model) { return Inference(model).run(model.graph); }

}  // namespace halfwise
