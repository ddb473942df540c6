#include "search/preparation.h"

#include "measure/calibration.h"
#include "ops/upgrade.h"
#include "program/quantized_matmul_conv.h"
#include "rewrite/guards.h"
#include "rewrite/kernel_coverage.h"
#include "rewrite/kernel_faults.h"
#include "rewrite/positive_scales.h"
#include "rewrite/tf32_split.h"
#include "search/shared_kernels.h"
#include "search/weak_typing.h"
#include "tensor/quantization_grid.h"

namespace halfwise {
namespace {

/// Whether a repaired model gives the reference's outputs, up to FP32's own noise and far within the tolerance.
bool keeps_result(Session& session, const Model& model) {
  constexpr double kOfLimit = 0.1;
  constexpr double kOnDerived = 0.5;  // where that noise may be larger
  constexpr double kOfRange = 2e-3;
  try {
    const Verdict verdict = session.evaluate(model, Numerics(), {"checking the repairs", kOnDerived});
    return verdict.error_on_given() <= kOfLimit && verdict.error_over_limit() <= kOnDerived &&
           std::ranges::all_of(verdict.outputs, [&](const OutputError& output) {
             return !output.tolerance.binding || output.largest <= kOfRange * output.largest_reference;
           });
  } catch (const InputError&) {
    return false;
  }
}

/// Makes the repairs that keep the FP32 result. Where all together do not, they are taken in ever smaller runs.
Repaired checked_repair(Session& session, decltype(repair) pass, const Repaired& from, RepairOptions options,
                        std::vector<Repair>& rejected) {
  const auto make = [&] { return pass(from.model, from.ranges, options, session.devices()); };
  Repaired all = make();
  if (all.edits.empty() || options.script || keeps_result(session, all.model)) return all;

  // A kind at a time first: a fault is most often in all of one kind, as with a tolerance near FP32's noise.
  std::map<std::pair<Repair::Kind, std::string>, std::vector<Repair>, std::greater<>> kinds;
  for (const Repair& repair : all.edits)
    kinds[{repair.kind, repair.is_runtime_fusion() ? repair.detail : ""}].push_back(repair);
  std::vector<std::vector<Repair>> pending;
  pending.reserve(kinds.size());
  for (const auto& [kind, repairs] : kinds) pending.push_back(repairs);
  all = {};
  std::vector<Repair> kept;
  constexpr int kMostChecks = 16;
  for (int checks = 0; !pending.empty();) {
    const std::vector<Repair> run = std::move(pending.back());
    pending.pop_back();
    options.script = kept;
    options.script->insert(options.script->end(), run.begin(), run.end());
    const auto middle = run.begin() + std::ssize(run) / 2;
    if (checks < kMostChecks + std::ssize(kinds) && (++checks, keeps_result(session, make().model))) {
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
std::set<std::string> beyond_fp16(const Model& model, const Ranges& ranges, double headroom) {
  const GraphIndex graph(model.graph);
  const auto is_beyond = [&](const std::string& tensor) {
    if (const Weight* weight = graph.weight(tensor))
      return weight->tensor.dtype() == DType::kF32 && measure_fit(weight->tensor, kFp16).overflowing > 0;
    return ranges.contains(tensor) && ranges.at(tensor).largest * headroom > kFp16.largest;
  };
  std::set<std::string> ids;
  for (const Node* node : graph.nodes()) {
    const bool inside = ranges.contains(node->id()) && ranges.at(node->id()).largest_inner * headroom > kFp16.largest;
    if (inside || std::ranges::any_of(node->inputs, is_beyond) || std::ranges::any_of(node->outputs, is_beyond))
      ids.insert(node->id());
  }
  return ids;
}

/// TensorRT fuses an attention block only if it has one type. So `ids` gets all of each block that it has a part of.
void take_attention_whole(const Session& session, const Model& model, std::set<std::string>& ids) {
  const GraphIndex graph(model.graph);
  const GeneratedKernels kernels(graph, measure_workload(model, session.given().samples(), session.devices()));
  for (const std::vector<const Node*>& block : kernels.attention_blocks()) {
    if (std::ranges::none_of(block, [&](const Node* node) { return ids.contains(node->id()); })) continue;
    for (const Node* node : block) ids.insert(node->id());
  }
}

/// Whether the target has an 8-bit kernel for the node. That is known only of halfwise's own engine.
bool has_quantized_kernel(const Target& target, const Node& node, const Filters* filters) {
  if (filters == nullptr || target.runtime().name != "halfwise") return true;
  const Dims& shape = filters->weights().shape();
  return !node.is("ConvTranspose") && node.get<int64_t>("group", 1) == 1 && (!node.is("Conv") || shape.size() == 4) &&
         has_kernel_for_codes(shape[1 - filters->weight_axis()],
                              node.is("Conv") && node.get<Dims>("dilations", {1, 1}) == Dims{1, 1});
}

void equalize_fans(Session& session, Repaired& repaired, const RepairOptions& how, std::vector<Repair>& rejected) {
  const std::vector<FanOut> fans = find_fan_outs(
      repaired.model.graph, DType::kI8,
      [&](const Node& node, const Filters& filters) { return has_quantized_kernel(how.target, node, &filters); });
  std::vector<ChannelStatistics> channels = measure_channels(session.given(), repaired.model, fans);
  for (size_t index = 0; index < fans.size(); ++index)
    repaired.ranges[fans[index].tensor].channels = std::move(channels[index]);
  Repaired even = checked_repair(session, equalize, repaired, how, rejected);
  repaired.model = std::move(even.model);
  repaired.edits.insert(repaired.edits.end(), even.edits.begin(), even.edits.end());
}

void add_quantization(Session& session, const FixRequest& request, Prepared& prepared) {
  Retyper& retyper = prepared.retyper;
  const DType type = quantized_type_of(request.precision);
  prepared.calibrator = request.calibrator;
  // Sensitivities are sums of squares. By those it pays to clip a few large values, which are the ones that then fail.
  if (!request.calibrator && !request.saved && session.judge().heeds_outliers())
    prepared.calibrator = Calibrator::kExtended;
  const auto allows = [&](const Node& node, const Filters* filters) {
    return retyper.narrowings().contains(node.id()) && has_quantized_kernel(request.target, node, filters);
  };
  const auto decide = [&](const Repair& repair, bool helps) {
    if (request.saved)
      helps = std::ranges::any_of(request.saved->repairs, [&](const Repair& listed) {
        return listed.kind == repair.kind && listed.tensor == repair.tensor;
      });
    if (helps && request.repairs) prepared.repairs.push_back(repair);
    return helps && request.repairs;
  };
  retyper.set_quantization(calibrate(session.given(), retyper.model(),
                                     {type, DType::kF16, prepared.calibrator.value_or(Calibrator::kMax), allows, true,
                                      decide, request.target.has_unsigned_codes()}));
}

Plan plan_from(const std::map<std::string, SavedPlan::Entry>& entries, const Retyper& retyper,
               const Overrides& overrides) {
  Plan plan;
  const GraphIndex graph(retyper.model().graph);
  for_each_node(retyper.model().graph, [&](const Node& node) {
    const auto entry = entries.find(node.id());
    if (entry != entries.end() && splits_for_tf32(entry->second.width)) {
      if (!can_split_for_tf32(node, graph, retyper.model().opset()))
        throw InputError("the plan splits the factors of {}, which has no such form; make it fp32", node.label());
      plan[node.id()] = entry->second.width;
    }
    if (entry == entries.end() || entry->second.type == DType::kF32 || overrides.keeps(node)) return;
    if (!retyper.narrowings().contains(node.id())) {
      throw InputError("the plan has {} in {}, which opset {} or the target does not allow; make it fp32", node.label(),
                       format_of(entry->second.type).name, retyper.model().opset());
    }
    if (entry->second.width == Width::kQuantized && !retyper.quantization().sites.contains(node.id()))
      throw InputError(
          "the plan has {} in 8 bits, which docs/quantization.md does not allow it, or no sample reaches it; make it "
          "fp16",
          node.label());
    plan[node.id()] = entry->second.width;
  });
  return plan;
}

}  // namespace

Prepared prepare(Session& session, const FixRequest& request, bool digits, const std::set<std::string>& underflowing) {
  const Precision precision = request.precision;
  const DType half = dtype_of(precision);
  const Target& target = request.target;
  const std::optional<SavedPlan>& saved = request.saved;
  Repaired repaired{session.fp32_model(), {}, {}};
  const auto newest_for = [&](int64_t wanted) { return newest_safe_opset(repaired.model, target, wanted); };
  std::vector<Repair> rejected;
  if (request.repairs || request.mixes_types) repaired.ranges = session.ranges();
  if (request.repairs) {
    RepairOptions how{format_of(half),
                      request.headroom,
                      digits || saved,
                      target,
                      request.opset.value_or(saved ? saved->opset : newest_for(target.runtime().repair_opset)),
                      request.overrides.named_in(session.fp32_model().graph)};
    if (saved) how.script = saved->repairs;
    how.unfused = request.unfused;
    how.for_quantization = is_quantized(precision);
    how.keeps_matmuls = request.weight_bits > 0;
    how.newest_opset = std::max(how.newest_opset, request.quantized_opset());
    repaired = checked_repair(session, repair, repaired, how, rejected);
    if (precision == Precision::kInt8) equalize_fans(session, repaired, how, rejected);
  }

  if (saved && std::ranges::any_of(saved->repairs, &Repair::is_runtime_fusion) &&
      std::ranges::none_of(repaired.edits, &Repair::is_runtime_fusion))
    throw InputError(
        "the plan has ONNX Runtime's own operators, which this model does not get for {}; give the --target that the "
        "plan was made for, or search again without --plan",
        target.name());

  std::set<std::string> in_bf16;
  if (request.mixes_types) {
    in_bf16 = beyond_fp16(repaired.model, repaired.ranges, request.headroom);
    in_bf16.insert(underflowing.begin(), underflowing.end());
    if (target.is_tensorrt()) take_attention_whole(session, repaired.model, in_bf16);
  }
  int64_t needed = saved ? saved->opset : 0;
  if (!saved && (half == DType::kBF16 || !in_bf16.empty())) {
    needed = newest_for(std::min(kBf16Opset, target.runtime().newest_opset));
  } else if (!saved && request.repairs) {
    needed = opset_with_half_kernels(repaired.model, target, half, newest_for(target.runtime().repair_opset));
  }
  const int64_t opset = request.opset.value_or(needed);
  Model model = upgrade(std::move(repaired.model), std::max(opset, request.quantized_opset()));
  model = with_faults_avoided(std::move(model), target);
  if (target.is_tensorrt()) model = with_positive_scales(std::move(model), session.devices());
  if (target.runtime().typing != Runtime::Typing::kStrong) model = with_layer_names(std::move(model));

  const auto entries = saved ? match_entries(*saved, model.graph) : std::map<std::string, SavedPlan::Entry>();
  const int64_t written_opset = model.opset();
  const auto choose = [&](const Node& node) {
    const auto entry = entries.find(node.id());
    DType type = in_bf16.contains(node.id()) ? DType::kBF16 : half;
    const bool is_listed = entry != entries.end() && entry->second.type != DType::kF32;
    if (is_listed) type = entry->second.type;
    // A saved plan may be older than the target's table, and must still apply.
    return (is_listed ? target.unmeasured() : target).allows(node.domain, node.op, written_opset, type) &&
                   !request.overrides.keeps(node)
               ? type
               : DType::kUndefined;
  };
  Prepared prepared{{std::move(model), ports_for(session, request), half, choose},
                    std::move(repaired.edits),
                    std::move(rejected),
                    {},
                    {}};
  prepared.forced = request.overrides.forced_in(prepared.retyper);
  if (is_quantized(precision)) add_quantization(session, request, prepared);
  if (request.round_weights) prepared.rounding = fit_rounding(session.given(), prepared.retyper);
  if (is_quantized(precision)) {
    constexpr size_t kRuns = 6;
    prepared.quantization = prepared.calibrator
                                ? measure_quantization(session, prepared.retyper, OutputImportance(session), kRuns)
                                : choose_ranges(session, prepared.retyper, kRuns);
  }
  if (!saved) return prepared;
  prepared.given = plan_from(entries, prepared.retyper, request.overrides);
  if (saved->raises_epsilons) {
    for (const std::string& id : find_guarded_nodes(prepared.retyper.model().graph)) prepared.given->erase(id);
  }
  const auto& sites = prepared.retyper.quantization().sites;
  for (const std::string& id : prepared.forced)
    (*prepared.given)[id] = sites.contains(id) && sites.at(id).is_matmul_or_conv() ? Width::kQuantized : Width::kHalf;
  return prepared;
}

}  // namespace halfwise
