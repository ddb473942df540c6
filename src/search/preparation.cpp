#include "search/preparation.h"

#include "explain/survey.h"
#include "graph/index.h"
#include "ops/upgrade.h"
#include "search/weak_typing.h"

namespace halfwise {
namespace {

/// Whether a repaired model gives the reference's outputs, up to FP32's own noise and far within the tolerance.
bool keeps_result(Reference& reference, const Model& model) {
  constexpr double kOfLimit = 0.1;
  constexpr double kOfRange = 2e-3;
  try {
    const Verdict verdict = reference.judge(model, {"checking the repairs", {}, kOfLimit});
    return verdict.excess() <= kOfLimit && std::ranges::all_of(verdict.outputs, [&](const OutputError& output) {
             return !output.tolerance.binding || output.largest <= kOfRange * output.largest_reference;
           });
  } catch (const InputError&) {
    return false;
  }
}

/// Makes the repairs that keep the FP32 result. Where all together do not, they are taken in ever smaller runs.
Repaired checked_repair(Reference& reference, const Facts& facts, RepairOptions options, std::vector<Edit>& rejected) {
  const auto make = [&] { return repair(reference.model(), facts, options, reference.job().devices); };
  Repaired all = make();
  if (all.edits.empty() || options.script || keeps_result(reference, all.model)) return all;

  // A kind at a time first: a fault is most often in all of one kind, as with a tolerance near FP32's noise.
  std::vector<std::vector<Edit>> pending(Edit::kNames.size());
  for (const Edit& edit : all.edits) pending[pending.size() - 1 - static_cast<size_t>(edit.kind)].push_back(edit);
  all = {};
  std::vector<Edit> kept;
  constexpr int kMostChecks = 16;
  for (int checks = 0; !pending.empty();) {
    const std::vector<Edit> run = std::move(pending.back());
    pending.pop_back();
    if (run.empty()) continue;
    options.script = kept;
    options.script->insert(options.script->end(), run.begin(), run.end());
    const auto middle = run.begin() + std::ssize(run) / 2;
    if (checks < kMostChecks + std::ssize(Edit::kNames) && (++checks, keeps_result(reference, make().model))) {
      kept = *options.script;
    } else if (run.size() > 1 && checks < kMostChecks) {
      pending.insert(pending.end(), {{middle, run.end()}, {run.begin(), middle}});
    } else {
      rejected.insert(rejected.end(), run.begin(), run.end());
    }
  }
  options.script = kept;
  return make();
}

/// The nodes that touch a value beyond FP16's range.
std::set<std::string> beyond_fp16(const Model& model, const Facts& facts, double headroom) {
  const GraphIndex graph(model.graph);
  const auto is_beyond = [&](const std::string& tensor) {
    if (const Weight* weight = graph.weight(tensor))
      return weight->tensor.dtype() == DType::kF32 && take_census(weight->tensor, kFp16).overflowing > 0;
    return facts.contains(tensor) && facts.at(tensor).largest * headroom > kFp16.largest;
  };
  std::set<std::string> ids;
  for (const Node* node : graph.nodes()) {
    if (std::ranges::any_of(node->inputs, is_beyond) || std::ranges::any_of(node->outputs, is_beyond))
      ids.insert(node->id());
  }
  return ids;
}

Plan plan_from(const std::map<std::string, SavedPlan::Entry>& entries, const Retyper& retyper,
               const Overrides& overrides) {
  Plan plan;
  for_each_node(retyper.model().graph, [&](const Node& node) {
    const auto entry = entries.find(node.id());
    if (entry == entries.end() || entry->second.type == DType::kF32 || overrides.keeps(node)) return;
    if (!retyper.narrowings().contains(node.id())) {
      throw InputError("the plan has {} in {}, which opset {} or the target does not allow; make it fp32", node.label(),
                       format_of(entry->second.type).name, retyper.model().opset());
    }
    plan[node.id()] = entry->second.width;
  });
  return plan;
}

}  // namespace

void check_target(const Job& job, const FixOptions& options, DType half) {
  const Target& target = options.target;
  const int64_t own = job.model.opset();
  const int64_t newest = target.runtime().newest_opset;
  if (!target.has(half) || (options.mixes_types && !target.has(DType::kBF16)))
    throw InputError("{} on the {} has no BF16; use --precision fp16", target.name(), target.gpu().name);
  if (own > newest && target.names_version())
    throw InputError("the model has opset {}, and {} reads up to {}; export it again at that opset", own, target.name(),
                     newest);
  const int64_t wanted = options.opset.value_or(options.plan ? std::max(own, options.plan->opset) : own);
  if (wanted < own)
    throw InputError(
        "the model has opset {}, and halfwise does not lower an opset; give --opset {} or more, or export it again",
        own, own);
  if (wanted > std::max(own, newest))
    throw InputError("{} reads opsets up to {}, and not {}; give a lower --opset, or search again without --plan",
                     target.name(), newest, wanted);
  for_each_node(job.model.graph, [&](const Node& node) {
    if (!target.has(node.op))
      throw InputError("{} does not have the operator of {}; export the model at an opset before that operator's",
                       target.name(), node.label());
  });
}

Prepared prepare(Reference& reference, const FixOptions& options, DType half, bool repairs, bool digits,
                 const std::set<std::string>& underflowing) {
  const Job& job = reference.job();
  const Target& target = options.target;
  const std::optional<SavedPlan>& saved = options.plan;
  Repaired repaired{reference.model(), {}, {}};
  std::vector<Edit> rejected;
  if (repairs || options.mixes_types) repaired.facts = survey(job, reference.model(), reference.samples());
  if (repairs) {
    RepairOptions how{format_of(half),
                      options.headroom,
                      digits || saved,
                      target,
                      options.opset.value_or(saved ? saved->opset : target.runtime().repair_opset),
                      options.overrides.named_in(reference.model().graph)};
    if (saved) how.script = saved->repairs;
    repaired = checked_repair(reference, repaired.facts, how, rejected);
  }

  std::set<std::string> in_bf16;
  if (options.mixes_types) {
    in_bf16 = beyond_fp16(repaired.model, repaired.facts, options.headroom);
    in_bf16.insert(underflowing.begin(), underflowing.end());
  }
  const int64_t for_bf16 =
      half == DType::kBF16 || !in_bf16.empty() ? std::min(kBf16Opset, target.runtime().newest_opset) : 0;
  Model model = upgrade(std::move(repaired.model), options.opset.value_or(saved ? saved->opset : for_bf16));
  if (target.runtime().typing != Runtime::Typing::kStrong) model = with_layer_names(std::move(model));

  const auto entries = saved ? match_entries(*saved, model.graph) : std::map<std::string, SavedPlan::Entry>();
  const auto choose = [&](const Node& node) {
    const auto entry = entries.find(node.id());
    DType type = in_bf16.contains(node.id()) ? DType::kBF16 : half;
    if (entry != entries.end() && entry->second.type != DType::kF32) type = entry->second.type;
    return target.has(node.op, type) && !options.overrides.keeps(node) ? type : DType::kUndefined;
  };
  Prepared prepared{
      {std::move(model), job.model.graph, half, choose}, std::move(repaired.edits), std::move(rejected), {}, {}};
  prepared.forced = options.overrides.forced_in(prepared.retyper);
  if (!saved) return prepared;
  prepared.given = plan_from(entries, prepared.retyper, options.overrides);
  for (const std::string& id : prepared.forced) (*prepared.given)[id] = Width::kHalf;
  return prepared;
}

}  // namespace halfwise
