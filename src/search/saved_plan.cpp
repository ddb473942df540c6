#include "search/saved_plan.h"

namespace halfwise {

DType SavedPlan::half() const {
  const auto count = [&](DType type) { return std::ranges::count(nodes, type, &Entry::type); };
  return count(DType::kBF16) > count(DType::kF16) ? DType::kBF16 : DType::kF16;
}

std::vector<SavedPlan::Entry> entries_of(const Retyper& retyper, const Plan& plan) {
  std::vector<SavedPlan::Entry> entries;
  for_each_node(retyper.model().graph, [&](const Node& node) {
    const bool works_on_floats =
        retyper.types().at(node.id()) == DType::kF32 && !reads_any_type(node) && node.subgraphs().empty();
    if (!works_on_floats && !retyper.narrowings().contains(node.id())) return;
    const auto planned = plan.find(node.id());
    const Width width = planned == plan.end() ? Width::kHalf : planned->second;
    const bool is_fp32 = planned == plan.end() || splits_for_tf32(width);
    entries.push_back({node.id(), node.name, node.op, is_fp32 ? DType::kF32 : retyper.half_of(node), width});
  });
  return entries;
}

std::map<std::string, SavedPlan::Entry> match_entries(const SavedPlan& saved, const Graph& graph) {
  const GraphIndex index(graph);
  std::unordered_map<std::string, const Node*> by_name;
  for (const Node* node : index.nodes()) {
    const auto [place, added] = by_name.emplace(node->name, node);
    if (!added || node->name.empty()) place->second = nullptr;
  }
  std::map<std::string, SavedPlan::Entry> matched;
  for (const SavedPlan::Entry& entry : saved.nodes) {
    const auto fits = [&](const Node* node) { return node != nullptr && (entry.op.empty() || node->op == entry.op); };
    const Node* node = index.writer(entry.tensor);
    if (!fits(node)) node = by_name[entry.node];
    if (!fits(node)) {
      throw InputError(
          "the plan has {} '{}', and this model has no such node once repaired; use a plan that was saved for the same "
          "graph, or search again without --plan",
          entry.op.empty() ? "the node" : entry.op, entry.tensor.empty() ? entry.node : entry.tensor);
    }
    if (entry.type != DType::kF32 && entry.width != Width::kHalf && entry.width != Width::kHalfWeights &&
        entry.width != Width::kQuantized && !has_factors(*node))
      throw InputError(
          "the plan gives {} an FP32 result, which only a MatMul or Gemm can have; make it plain 16-bit or fp32",
          node->label());
    if (!matched.emplace(node->id(), entry).second)
      throw InputError("the plan lists {} twice; remove one", node->label());
  }
  return matched;
}

}  // namespace halfwise
