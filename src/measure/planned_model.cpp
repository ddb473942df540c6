#include "measure/planned_model.h"

#include "ops/load_time_fusions.h"
#include "rewrite/widen.h"

namespace halfwise {
namespace {

DType half_type_of(const Types& types) {
  const auto count = [&](DType type) { return std::ranges::count(types, type, &Types::value_type::second); };
  if (count(DType::kF16) > 0 && count(DType::kBF16) > 0) {
    throw InputError("the model has both FP16 and BF16 tensors, and explain takes one at a time; use compare on it");
  }
  return count(DType::kBF16) > 0 ? DType::kBF16 : DType::kF16;
}

}  // namespace

Plan PlannedModel::plan_with(const KeptFp32& kept) const {
  Plan repaired = plan;
  for (const std::string& id : kept) repaired.erase(id);
  return repaired;
}

Model PlannedModel::model_with(const KeptFp32& kept) { return retyper.apply(plan_with(kept), kept); }

bool PlannedModel::reads_half(const Plan& of, const Node& node, size_t input) const {
  return of.contains(node.id()) && retyper.narrowings().at(node.id()).inputs[input];
}

bool PlannedModel::writes_half(const Plan& of, const Node& node, size_t output) const {
  return of.contains(node.id()) && retyper.narrowings().at(node.id()).outputs[output];
}

PlannedModel plain_planned(const Model& model, const Model& wide, const PlainPrecision& plain, Numerics numerics) {
  PlainTyping typing = plain_typing(model, with_patterns_fused(wide, numerics.styles), plain);
  return {plain.name(), std::move(typing.retyper), std::move(typing.plan), numerics};
}

PlannedModel typed_planned(std::string label, const Model& file, const Model& original, Numerics numerics) {
  const Model typed = with_patterns_fused(file, numerics.styles);
  const Types types = infer_types(typed);
  const DType half = half_type_of(types);
  const GraphIndex source(original.graph);
  const auto is_16_bit = [&](const std::string& tensor) { return !tensor.empty() && is_half(types.at(tensor)); };
  std::set<std::string> casts;
  std::set<std::string> narrow;
  const std::function<Graph(Graph)> restore = [&](Graph graph) {
    for (Weight& weight : graph.weights) {
      const Weight* exact = source.weight(weight.name);
      if (exact != nullptr && is_half(weight.tensor.dtype()) && exact->tensor.converted(half).identical(weight.tensor))
        weight.tensor = exact->tensor;
    }
    for (Node& node : graph.nodes) {
      rewrite_subgraphs(node, restore);
      if (std::ranges::none_of(node.inputs, is_16_bit) && std::ranges::none_of(node.outputs, is_16_bit)) continue;
      narrow.insert(node.id());
      if (!node.is("Cast") || widened(types.at(node.inputs[0])) != DType::kF32 ||
          widened(types.at(node.id())) != DType::kF32)
        continue;
      node.op = "Identity";
      node.attributes.clear();
      casts.insert(node.id());
    }
    return graph;
  };
  Model restored = typed;
  restored.graph = restore(typed.graph);
  PlannedModel planned{
      std::move(label), Retyper(widen(std::move(restored)), typed.graph, half), {}, numerics, std::move(casts)};
  planned.plan = planned.retyper.plain_plan();
  std::erase_if(planned.plan, [&](const auto& entry) { return !narrow.contains(entry.first); });
  return planned;
}

}  // namespace halfwise
