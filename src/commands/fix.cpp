#include "commands/fix.h"

#include <fmt/format.h>

#include "base/files.h"
#include "base/text.h"
#include "commands/loading.h"
#include "commands/overwrite_guard.h"
#include "diagnose/observed_ratio.h"
#include "executors/user_check.h"
#include "graph/onnx_file.h"
#include "measure/decoding.h"
#include "rewrite/kernel_coverage.h"
#include "samples/resized_sample.h"
#include "samples/sample_quality.h"
#include "search/plan_file.h"
#include "search/weak_typing.h"

namespace halfwise {
namespace {

using Outcome = FixResult::Outcome;

Session with_largest_shapes(const Session& session, const std::string& shapes) {
  if (shapes.empty()) return session;
  const auto size = [](const Sample& sample) { return sample.inputs.empty() ? 0 : sample.inputs[0].size(); };
  return session.with_samples(
      {stretched(*std::ranges::max_element(session.samples(), {}, size), session.model().graph.inputs, shapes)});
}

void warn_of_inputs(const Session& session, FixResult& result) {
  if (session.model().graph.inputs.empty()) return;
  if (const size_t count = result.margin_basis.distinct_samples; count < kFewSamples) {
    result.warnings.push_back(
        fmt::format("With {}, the margin for other inputs is a guess; give {} or more different ones.",
                    counted(static_cast<int64_t>(count), "distinct sample"), kFewSamples));
  }
  if (session.has_generated_samples() || looks_random(session.samples()))
    result.warnings.emplace_back(
        "The samples look like random data. Real inputs have other ranges and errors, so this proves little for them.");
  const Target& target = result.request.target;
  if (const std::vector<StaleType>& stale = session.adaptation().stale_types; !stale.empty())
    result.warnings.push_back(fmt::format("Mended {} that a converter left wrong: {}.",
                                          counted(std::ssize(stale), "type"), stale[0].finding));
  std::set<std::string> lacking;
  for_each_node(session.model().graph, [&](const Node& node) {
    if (node.domain.empty() && target.lacks(node.op)) lacking.insert(node.op);
  });
  if (!lacking.empty())
    result.warnings.push_back(
        fmt::format("TensorRT's parser is not known to have {}; it may need a plugin.", fmt::join(lacking, " or ")));
  if (result.original_opset > target.runtime().newest_opset)
    result.warnings.push_back(fmt::format("The model has opset {}, and {} is only known to read up to {}.",
                                          result.original_opset, target.name(), target.runtime().newest_opset));
}

void size_margin_by_deployment(const Session& session, const Options& options, FixResult& result) {
  const FixRequest& request = result.request;
  Model deployed = options.observed_model.empty()
                       ? in_precision(session, {.precision = request.precision, .calibrator = request.calibrator})
                       : load_beside(session, options.observed_model, options).model;
  Numerics numerics = request.numerics;
  numerics.half_sums = options.accumulate == Accumulate::kFp16;
  result.margin_basis.observed_ratio = observed_error_ratio(session, options.observed, std::move(deployed), numerics);
  if (!result.margin_basis.observed_ratio)
    result.warnings.emplace_back(
        "The observed outputs show no ordinary rounding to size the margin by. Deploy this file, and give it as "
        "--observed-model with its outputs.");
}

/// Ctrl-C never touches the output.
void end_early(Cancelled::By by, FixPipeline& pipeline, const Options& options, FixResult& result) {
  const bool has_plan = pipeline.keep_best_so_far();
  if (by == Cancelled::By::kTimeLimit && !has_plan)
    throw NotChecked("the --time-limit ended the search before any plan had passed, and nothing was written",
                     "allow more time, or give fewer samples");
  if (by == Cancelled::By::kUser) {
    if (!has_plan || result.output.empty()) throw Cancelled(by);
    check_destination(options, result.output.replace_extension(".interrupted.onnx"));
  }
  result.cancelled = by;
  result.warnings.push_back(
      fmt::format("{} ended the search; this is the best plan that had passed on every sample, and a whole search may "
                  "find a faster one.",
                  by == Cancelled::By::kUser ? "Ctrl-C" : "The --time-limit"));
}

/// The repairs that go with a node's quantization are made only if it is 8-bit.
void describe_quantization(const Retyper& retyper, FixResult& result) {
  const Quantization& quantization = retyper.quantization();
  result.quantized_nodes = 0;
  std::set<std::string> corrected;
  for (const Node& node : retyper.model().graph.nodes) {
    if (!result.plan.contains(node.id()) || result.plan.at(node.id()) != Width::kQuantized) continue;
    const Quantization::Site& site = quantization.sites.at(node.id());
    ++result.quantized_nodes;
    result.calibrators[node.inputs[site.input]] = quantization.activations.at(node.inputs[site.input]).calibrator;
    if (site.shift.size() > 0) corrected.insert(node.id());
  }

  result.quantizable_nodes = quantization.sites.size();
  result.saved.bytes = quantized_type_of(result.request.precision);
  std::erase_if(result.saved.repairs, [&](const Repair& repair) {
    return (repair.kind == Repair::Kind::kSmooth && !result.calibrators.contains(repair.tensor)) ||
           (repair.kind == Repair::Kind::kCorrectBias && !corrected.contains(repair.tensor));
  });
}

void describe(const Prepared& prepared, FixResult& result) {
  const Retyper& retyper = prepared.retyper;
  result.saved = {retyper.model().opset(), result.rounding && result.rounding->layers > 0, prepared.repairs,
                  entries_of(retyper, result.plan)};
  if (result.weights) {
    result.saved.weight_bits = result.request.weight_bits;
    result.saved.weights = result.weights->bits;
  }
  result.saved.calibrator = prepared.calibrator;
  result.rejected_repairs = prepared.rejected;
  result.nodes = retyper.narrowings().size();
  if (is_quantized(result.request.precision)) describe_quantization(retyper, result);

  if (is_quantized(result.request.precision) && result.quantized_nodes == 0 &&
      result.request.target.runtime().name == "onnxruntime")
    result.warnings.emplace_back(
        "Nothing is 8-bit, since ONNX Runtime's CUDA provider runs such nodes more slowly than FP16 ones.");
  if (result.narrow_unbounded)
    result.warnings.push_back(
        fmt::format("It holds only up to the sizes and positions that were checked: '{}' grows with them, and is "
                    "16-bit as you asked.",
                    *result.narrow_unbounded));
  if (!result.trtexec_failure.empty())
    result.warnings.push_back(
        fmt::format("trtexec built neither this file nor the original, so it has checked nothing. It says: {}",
                    result.trtexec_failure));
  if (!result.suspects.empty())
    result.warnings.push_back(
        fmt::format("Your TensorRT computes some nodes wrongly in 16 bits, so {} like '{}' stayed FP32.",
                    counted(std::ssize(result.suspects), "node"), *result.suspects.begin()));
  if (result.mended_for)
    result.warnings.push_back(fmt::format(
        "The plan fails {}, so more of it was made FP32. --samples-only --accumulate fp32 applies it as it is.",
        *result.mended_for));
  if (const std::optional<SavedPlan>& given = result.request.saved) {
    if (result.passed() && !result.mended_for && result.verdict.error_over_limit() * result.margin > 1)
      result.warnings.emplace_back(
          "The plan passes with less than the margin; search again without --plan for one that keeps it.");
    if (const int64_t missing = std::ssize(given->repairs) - std::ssize(prepared.repairs); missing > 0)
      result.warnings.push_back(fmt::format("{} of the plan did not fit this model.", counted(missing, "repair")));
  }
  for (const MetricScore& metric : result.verdict.metrics) {
    if (metric.coarseness == 1 || result.margin_basis.given) continue;
    result.warnings.push_back(
        fmt::format("Among {}, {} cannot show so small a loss, so the margin is {} times wider; more samples allow a "
                    "faster plan.",
                    counted(metric.items, "item"), metric.name, number(metric.coarseness)));
  }
}

/// The error with TF32 on. TensorRT's kernels are not known, so there it is taken to reach depthwise convolutions too.
double error_with_tf32(Session& session, const Model& untyped, const FixResult& result) {
  Numerics numerics = result.numerics;
  const PrecisionShares& shares = result.verdict.shares;
  bool differs = !std::exchange(numerics.tf32, true) &&
                 shares.half_multiply_adds + shares.quantized_multiply_adds < shares.multiply_adds;
  for_each_node(untyped.graph, [&](const Node& node) {
    if (!result.request.target.is_tensorrt() || !node.is_any({"Conv", "ConvTranspose"}) ||
        node.get<int64_t>("group", 1) == 1 ||
        (result.plan.contains(node.id()) && result.plan.at(node.id()) != Width::kHalfWeights))
      return;
    const KernelStyles* unmeasured = result.request.target.unmeasured().styles();
    differs = std::exchange(numerics.styles, unmeasured) != unmeasured || differs;
  });
  return (differs ? session.evaluate(result.mixed, numerics, {"with TF32", 1}) : result.verdict).error_over_limit();
}

/// What the runtime may do unasked. FP16 sums are slow to emulate, so one sample stands for all.
void try_other_arithmetic(Session& session, const Model& untyped, FixResult& result) {
  if (result.request.target.has_tf32()) result.with_tf32 = error_with_tf32(session, untyped, result);
  if (dtype_of(result.request.precision) != DType::kF16 || count_narrow(result.plan) == 0 || result.quantized_nodes > 0)
    return;
  Session worst = session.subset({result.verdict.worst_samples()[0]});
  Numerics numerics = result.numerics;
  const bool is_planned = std::exchange(numerics.half_sums, true);
  result.with_half_sums =
      (is_planned ? result.verdict : worst.evaluate(result.mixed, numerics, {"with FP16 sums"})).error_over_limit();
}

/// A search loses none, but --opset, 8 bits and a saved plan may.
void warn_of_lost_kernels(FixResult& result) {
  const Target& target = result.request.target;
  if (target.table() == nullptr) return;
  if (result.mixed.ir_version > target.table()->newest_ir_version)
    result.warnings.push_back(fmt::format("The model has IR version {}, and {} loads up to {}.",
                                          result.mixed.ir_version, target.styles()->runtime,
                                          target.table()->newest_ir_version));
  const std::vector<std::string> lost = find_lost_kernels(result.mixed, target, result.original_opset);
  if (lost.empty()) return;
  result.warnings.push_back(fmt::format(
      "{} has no kernel for this file's {} at opset {}, and will run that on the CPU or refuse it. A search in FP16 "
      "without --opset avoids that.",
      target.styles()->runtime, fmt::join(lost, ", "), result.mixed.opset()));
}

bool writes_weak_files(const FixResult& result) {
  return !result.output.empty() && result.request.target.runtime().typing != Runtime::Typing::kStrong &&
         !is_quantized(result.request.precision) && result.request.weight_bits == 0;
}

/// Takes the pipeline's plan, and writes it if it passes.
void finish(Session& session, FixPipeline& pipeline, FixResult& result) {
  static_cast<Selection&>(result) = pipeline.select();
  if (!result.verdict.passed()) result.outcome = Outcome::kNoPlanPasses;
  if (result.is_refused) result.outcome = Outcome::kPlansFailCheck;
  Retyper& retyper = pipeline.prepared().retyper;
  describe(pipeline.prepared(), result);
  if (!result.passed()) return;
  result.mixed = pipeline.typed();
  warn_of_lost_kernels(result);
  try_other_arithmetic(session, retyper.model(), result);
  for_each_node(result.mixed.graph, [&](const Node& node) { result.casts += node.is("Cast") ? 1 : 0; });
  result.build_inputs = trtexec_inputs(result.mixed, session.model().graph.inputs, session.samples());
  if (!result.output.empty()) save_model(session.adaptation().completed(result.mixed), result.output);
  if (!writes_weak_files(result)) return;
  const WeakFiles files(result.output);
  write_weak_files(files, retyper, result.plan, session.adaptation(), result.build_inputs, result.needs_no_tf32());
  result.weak_files = {files.model, files.script, files.snippet};
}

}  // namespace

FixResult fix(const Session& shared, const Options& options) {
  FixResult result;
  const FixRequest& request = result.request = fix_request(options);
  result.output = options.output;
  if (writes_weak_files(result)) {
    const WeakFiles files(options.output);
    for (const auto* path : {&files.model, &files.script, &files.snippet}) check_destination(options, *path);
  }
  if (shared.has_generated_samples() && !options.random_samples && options.val_range.empty())
    throw NotChecked("there are no samples, and a plan from random ones often fails on real inputs",
                     "save a few real inputs with numpy.savez(\"samples/0.npz\", **inputs) and give --inputs samples, "
                     "or a folder of photos or recordings; --random-samples goes on without any");
  Session given = for_precision(shared, request.precision);
  if (request.weight_bits > 0)
    given = given.with_criteria(with_decoder_metrics(options.criteria, given.model().graph, request.weight_bits));
  check_target(given.model(), request);
  Session session = with_largest_shapes(given, options.max_shapes);
  session.judge().require_no_nan();
  session.judge().require_real_tolerance();
  session.check_noise();
  result.original_opset = given.model().opset();
  result.margin_basis = {options.margin, count_distinct(given.samples())};
  warn_of_inputs(given, result);

  std::optional<UserCheck> check;
  std::filesystem::path check_inputs;
  const auto passes_check = [&](const auto& model) {
    session.monitor.step(fmt::format("running the --check command, time {}", ++result.checks));
    return check->passes(model, check_inputs);
  };
  const auto accepts = [&](const Model& model) { return passes_check(session.adaptation().completed(model)); };
  if (!options.check.empty()) {
    check_inputs = check.emplace(options.check)
                       .path_of(options.inputs, as_array_sets(given.samples(), given.model().graph.inputs));
    const bool is_as_saved = options.model.bytes.empty() && given.adaptation().stale_types.empty();
    if (!(is_as_saved ? passes_check(options.model.path) : accepts(given.model()))) {
      result.outcome = Outcome::kFp32FailsCheck;
      result.verdict = session.evaluate(given.model(), Numerics(), {"FP32"});
      return result;
    }
  }
  if (!options.observed.empty()) size_margin_by_deployment(given, options, result);

  FixPipeline pipeline(session, request, result.margin_basis, check ? FixPipeline::Acceptance(accepts) : nullptr);
  try {
    if (!request.saved) session.monitor.time_limit = options.time_limit;
    pipeline.search();
    session.monitor.time_limit.reset();
    finish(session, pipeline, result);
  } catch (const Cancelled& cancelled) {
    session.monitor.time_limit.reset();
    if (cancelled.by == Cancelled::By::kUser) {
      options.cancellation.cancel();      // Ctrl-C may have reached only a --check command
      session.monitor.cancellation = {};  // what is left to do must not stop
    }
    end_early(cancelled.by, pipeline, options, result);
    finish(session, pipeline, result);
  }
  if (result.passed() && result.cancelled != Cancelled::By::kUser && !options.save_plan.empty())
    write_file(options.save_plan, plan_text(result.saved));
  return result;
}

}  // namespace halfwise
