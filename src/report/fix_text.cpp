#include <fmt/format.h>

#include <cmath>
#include <map>

#include "base/text.h"
#include "diagnose/evidence.h"
#include "report/causes_text.h"
#include "report/next_step.h"
#include "report/text.h"
#include "report/verdict_text.h"
#include "targets/kernel_costs.h"

namespace halfwise {
namespace {

std::string count(size_t value, std::string_view noun) { return counted(static_cast<int64_t>(value), noun); }

/// "folded 3 scales and shifts into weights", for each kind of repair.
std::vector<std::string> repair_lines(const std::vector<Repair>& repairs) {
  std::map<std::pair<Repair::Kind, std::string>, std::vector<const Repair*>> groups;
  for (const Repair& repair : repairs)
    groups[{repair.kind, repair.kind == Repair::Kind::kFuse ? repair.detail : ""}].push_back(&repair);
  std::vector<std::string> lines;
  for (const auto& [key, group] : groups) {
    constexpr std::array kTexts = {"fused {3} in {0}",
                                   "gave the mask a size of {2} in {0}",
                                   "wrote an outer product as a Mul, which TF32 does not round, in {0}",
                                   "scaled the queries in place of the scores in {0}",
                                   "scaled by {2} what overflows, from {1} on",
                                   "folded a scale or shift into the weights before it in {0}",
                                   "folded a scale into the weights after it in {0}",
                                   "folded BatchNorm's statistics into its scale and bias in {0}",
                                   "scaled channels so that their weights round better in {0}",
                                   "evened out the channels, through the weights before them, in {0}",
                                   "moved outliers into the weights, with a Mul, in {0}",
                                   "corrected the bias for the weights' rounding in {0}"};
    const std::string first = fmt::format("'{}'", group[0]->tensor);
    lines.push_back(fmt::format(fmt::runtime(kTexts[static_cast<size_t>(key.first)]),
                                group.size() == 1 ? first : count(group.size(), "place"), first,
                                number(group[0]->value), key.second));
  }
  return lines;
}

std::string failure_text(const FixResult& result) {
  const Verdict& verdict = result.verdict;
  if (result.outcome == FixResult::Outcome::kFp32FailsCheck) {
    return "FAILED: the --check command fails on the model as it is, in FP32, so no plan can help.\nNothing was "
           "written. "
           "Check the command and its inputs; `halfwise explain --observed` looks for other causes.\n";
  }
  if (result.outcome == FixResult::Outcome::kPlansFailCheck) {
    return fmt::format(
        "FAILED: the --check command passes on the model in FP32, and fails on {}.\nNothing was written. {}\n",
        result.request.saved ? "the plan" : "every plan",
        result.request.saved ? "Search again without --plan." : "Force fewer nodes with --force-low.");
  }
  std::string subject = "even the model with every node in FP32";
  std::string advice = "The tolerance is finer than FP32's own noise or than the model's output type; loosen it.";
  if (result.request.saved && !result.mended_for) {
    subject = "the given plan";
    advice = "Edit the plan, or search again without --plan.";
  } else if (!result.request.overrides.force_low.empty()) {
    subject = "even the model with only the forced nodes in 16 bits";
    advice = "Force fewer nodes with --force-low, or loosen the tolerance.";
  }
  if (result.builds > 0 && result.trtexec_failure.empty())
    advice = "That is with your trtexec; `halfwise verify` looks for the cause, and --trtexec none goes without it.";
  if (verdict.error_on_given() <= 1) {
    subject += ", on an input derived from the samples,";
    advice += " If no such input can occur, add --samples-only.";
  }
  return headline(subject, verdict) + coverage_line("Checked on", verdict.coverage) + default_tolerance_lines(verdict) +
         fmt::format("Nothing was written. {}\n\n", advice) + metric_lines(verdict) + output_details(verdict.worst());
}

std::string margin_text(const FixResult& result) {
  std::string text = fmt::format("the error {} {} times the limit",
                                 result.request.saved && !result.mended_for ? "should stay within" : "was kept within",
                                 number(1 / result.margin));
  if (!result.margin_basis.given) text += ", for the spread between samples and for another runtime";
  if (result.margin_basis.observed_ratio)
    text +=
        fmt::format("; the deployment has {} times the emulated error", number(*result.margin_basis.observed_ratio));
  return text;
}

std::string ranges_text(const Coverage& coverage) {
  constexpr size_t kMostShown = 3;
  std::vector<std::string> parts;
  for (const InputSummary& input : coverage.inputs) {
    if (parts.size() < kMostShown)
      parts.push_back(fmt::format("{} from {} to {}", input.name, number(input.lowest), number(input.highest)));
  }
  return fmt::format("{}{}", fmt::join(parts, "; "), coverage.inputs.size() > kMostShown ? "; and more" : "");
}

std::string derived_text(const DerivedCoverage& derived) {
  std::vector<std::string> parts = derived.kinds;
  if (derived.held_out > 0)
    parts.push_back(fmt::format("{} that the search did not use", count(derived.held_out, "variation")));
  // An output that only a metric judges has no limit on these.
  if (derived.error_over_limit == 0) return fmt::format("{}: no failure", fmt::join(parts, ", "));
  return fmt::format("{}: at most {}", fmt::join(parts, ", "), times_the_limit(derived.error_over_limit));
}

std::string calibrators_text(const std::map<std::string, Calibrator>& calibrators) {
  std::map<Calibrator, size_t> counts;
  for (const auto& [tensor, calibrator] : calibrators) ++counts[calibrator];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [calibrator, tensors] : counts)
    parts.push_back(
        fmt::format("{} for {}", kCalibratorNames[static_cast<size_t>(calibrator)], count(tensors, "tensor")));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string trade_off_text(const std::vector<TradeOff>& offers) {
  std::vector<std::string> parts;
  parts.reserve(offers.size());
  for (const TradeOff& offer : offers)
    parts.push_back(fmt::format("{:.1f} if {:g}x {}", offer.speedup, std::max(offer.tolerance, 1 / offer.tolerance),
                                offer.tolerance < 1 ? "tighter" : "looser"));
  return fmt::format("the speed-up would be {} (predicted, not run)", fmt::join(parts, ", "));
}

std::string tf32_text(const FixResult& result) {
  const auto split =
      std::ranges::count_if(result.plan, [](const auto& entry) { return splits_for_tf32(entry.second); });
  const double error = result.with_tf32.value_or(0);
  if (result.needs_no_tf32()) {
    // Then the plan is for TF32 as ONNX Runtime uses it, which spares depthwise convolutions.
    const bool only_unknown_kernels = result.numerics.tf32;
    const std::string_view where = only_unknown_kernels ? " in TensorRT, though not in ONNX Runtime" : "";
    if (error <= 1) return fmt::format("must be off{}, to keep a margin for other inputs", where);
    return fmt::format("must be off{}: with it the error {} {}", where, only_unknown_kernels ? "could be" : "is",
                       times_the_limit(error));
  }
  return split == 0 ? "may stay on" : fmt::format("may stay on, with split factors in {}", counted(split, "FP32 node"));
}

std::string speed_text(const FixResult& result, double speedup) {
  const Target& target = result.request.target;
  std::string text = fmt::format("about {:.2f} times the original's, estimated for the {}", speedup, target.gpu().name);
  if (!has_fitted_costs(target.runtime()) && !result.timing)
    text += fmt::format(" from its data sheet; halfwise has no measured times of {}",
                        target.runtime().name == "tensorrt" ? "TensorRT" : "this target");
  return text;
}

std::string weight_bits_text(const WeightChoice& choice) {
  if (choice.matrices == 0) return "there is no matrix that can have fewer bits";
  const auto with = [&](int bits) { return std::ranges::count(choice.bits, bits, &WeightBits::value_type::second); };
  std::string text = fmt::format("{:.2f} bits each: of {} {}, {} in 4 bits and {} in 8", choice.bits_per_weight,
                                 choice.matrices, choice.matrices == 1 ? "matrix" : "matrices", with(4), with(8));
  if (choice.held_out)
    text += fmt::format("; {} on the samples that they were not fitted to", times_the_limit(*choice.held_out));
  return text;
}

std::string plan_rows(const FixResult& result) {
  std::string text;
  const auto row = [&](std::string_view label, const std::string& value) {
    text += fmt::format("  {:<11}{}\n", label, value);
  };
  const std::vector<std::string> repairs = repair_lines(result.saved.repairs);
  for (const std::string& line : repairs) row(&line == repairs.data() ? "Repairs" : "", line);
  if (!result.rejected_repairs.empty())
    row("Dropped", fmt::format("{} that changed the FP32 result", count(result.rejected_repairs.size(), "repair")));
  if (result.saved.opset != result.original_opset)
    row("Opset", fmt::format("raised from {} to {}; --opset pins it", result.original_opset, result.saved.opset));
  if (const auto& rounding = result.rounding) {
    row("Weights",
        rounding->layers == 0
            ? "rounded to nearest, since fitting them to the data measured no better"
            : fmt::format("fitted to the data in {} of {}, which leaves {} of their error on held-out samples",
                          rounding->layers, count(rounding->eligible, "layer"), percent(rounding->error_left)));
  }
  if (result.weights) row("Weights", weight_bits_text(*result.weights));
  const auto in_bf16 = std::ranges::count(result.saved.nodes, DType::kBF16, &SavedPlan::Entry::type);
  const bool mixed = result.request.precision == Precision::kFp16 && in_bf16 > 0;
  const std::string format(mixed ? "16 bits" : format_of(dtype_of(result.request.precision)).name);
  if (is_quantized(result.request.precision)) {
    row(fmt::format("In {}", name_of(result.request.precision)),
        fmt::format("{} of the multiply-adds; {} of the {} that could be", percent(result.verdict.shares.quantized()),
                    result.quantized_nodes, count(result.quantizable_nodes, "node")));
    if (result.quantized_nodes > 0) row("Ranges", calibrators_text(result.calibrators));
  }
  row("In " + format, shares_text(result.verdict.shares));
  row("Nodes", fmt::format("{} of {} in {}{}, with {}", count_narrow(result.plan), result.nodes, format,
                           mixed ? fmt::format(" ({} in BF16)", in_bf16) : "", count(result.casts, "Cast")));
  if (result.unreached_nodes > 0)
    row("Untested",
        fmt::format("{} in branches that no sample took, left in FP32", count(result.unreached_nodes, "node")));
  if (!result.verdict.coverage.inputs.empty()) row("Inputs", ranges_text(result.verdict.coverage));
  if (const DerivedCoverage& derived = result.derived; !derived.kinds.empty() || derived.held_out > 0)
    row("Also run", derived_text(derived));
  if (result.unbounded_nodes > 0)
    row("Any size",
        fmt::format("{} on positions, sizes or growing sums left in FP32", count(result.unbounded_nodes, "node")));
  if (!result.is_original) row("Margin", margin_text(result));
  if (result.with_tf32) row("TF32", tf32_text(result));
  if (const auto& error_over_limit = result.with_half_sums) {
    row("FP16 sums", result.numerics.half_sums
                         ? (result.request.either_sums ? "planned for, as are FP32 sums" : "planned for")
                         : fmt::format("{}: {} on the worst sample{}",
                                       *error_over_limit <= 1 ? "it survives them" : "it does not survive them",
                                       times_the_limit(*error_over_limit),
                                       *error_over_limit <= 1 ? "" : "; --accumulate fp16 plans for them"));
  }
  if (result.builds > 0) row("trtexec", count(result.builds, "build"));
  if (result.checks > 0)
    row("Check", fmt::format("passed; the command ran {}, first on FP32", count(result.checks, "time")));
  if (const auto& timing = result.timing) {
    row("Time", fmt::format("{} ms, and {} ms for the original, with {}", number(timing->plan * 1000),
                            number(timing->original * 1000), timing->runtime));
  }
  if (result.speed && !result.is_original) row("Speed", speed_text(result, result.speed->speedup));
  if (!result.trade_offs.empty()) row("Trade-off", trade_off_text(result.trade_offs));
  return text;
}

}  // namespace

std::string to_text(const FixResult& result) {
  if (!result.passed()) return failure_text(result);
  const Verdict& verdict = result.verdict;
  std::string text = headline(result.file_name(), verdict) + coverage_line("Checked on", verdict.coverage) +
                     default_tolerance_lines(verdict) + metric_lines(verdict);
  for (const std::string& warning : result.warnings) text += warning + "\n";
  text += "\n";
  if (!result.findings.empty())
    text += fmt::format("Plain {} fails, because:\n{}\n", name_of(result.request.precision),
                        findings_text(result.findings, false));
  text += plan_rows(result);
  if (const auto& error = result.original_error)
    text += fmt::format(
        "\nThis file is no faster than the original, but the original does not hold: with the runtime's defaults its "
        "own error is "
        "{}{}.\n",
        times_the_limit(*error), verdict.coverage.executor.elsewhere.empty() ? " in emulation" : "");
  if (!result.is_original) return text + next_step(result);

  return text +
         fmt::format(
             "\nThere is nothing to gain: no plan is both faster and {}, so the file is the original graph, in FP32.\n",
             result.checks > 1 ? "passed by the --check command" : "within the margin") +
         (result.needs_no_tf32() ? next_step(result) : "");
}

}  // namespace halfwise
