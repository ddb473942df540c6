#include "rewrite/narrowable_ports.h"

#include <algorithm>

#include "ops/foreign.h"
#include "ops/schema.h"

namespace halfwise {

bool reads_any_type(const Node& node) { return node.is("Cast") || node.is("Shape") || node.is("Size"); }

Narrowings find_narrowings(const Model& model, const Types& types, const HalfChoice& choose) {
  Narrowings narrowings;
  for_each_node(model.graph, [&](const Node& node) {
    const Schema* schema = find_schema(node, model.opset());
    const auto is_container = [&](const std::string& name) {
      return !name.empty() && types.at(name) == DType::kContainer;
    };
    const bool keeps_types = reads_any_type(node) || type_source(node) || node.is_any({"BitCast", "Multinomial"}) ||
                             std::ranges::any_of(node.inputs, is_container) ||
                             std::ranges::any_of(node.outputs, is_container);
    // Which types a plugin takes depends on the user's build of it.
    if (is_foreign(node, model.opset()) || is_plugin(node) || keeps_types || !node.subgraphs().empty()) return;
    const DType half = choose(node);
    if (half == DType::kUndefined) return;
    std::vector<int> narrowed;  // type variables
    const auto narrow = [&](const std::string& tensor, int variable) {
      const bool narrows = !tensor.empty() && types.at(tensor) == DType::kF32 && schema->allows(variable, half);
      if (narrows) narrowed.push_back(variable);
      return narrows;
    };
    Narrowing narrowing{half, {}, {}};
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      narrowing.inputs.push_back(narrow(node.inputs[index], schema->input_variable(index)));
    }
    // The schema allows 16 bits for the scale and bias of these, but their only kernel reads FP32.
    if (node.domain == kOnnxRuntimeDomain && node.op.ends_with("GroupNorm"))
      narrowing.inputs[1] = narrowing.inputs[2] = false;
    if (node.is("ConstantOfShape")) narrow(node.outputs[0], schema->output_variable(0));
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      narrowing.outputs.push_back(!node.outputs[index].empty() &&
                                  std::ranges::count(narrowed, schema->output_variable(index)) > 0);
    }
    if (!narrowed.empty()) narrowings.emplace(node.id(), std::move(narrowing));
  });
  return narrowings;
}

}  // namespace halfwise
