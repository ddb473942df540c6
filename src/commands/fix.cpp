#include "commands/fix.h"

#include <chrono>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "commands/compare.h"
#include "diagnose/diagnosis.h"
#include "diagnose/quantization_faults.h"
#include "executors/user_check.h"
#include "graph/onnx_file.h"
#include "measure/plain_precision.h"
#include "measure/recorded_outputs.h"
#include "samples/sample_quality.h"
#include "samples/tiled_sample.h"
#include "search/fitted_rounding.h"
#include "search/margin.h"
#include "search/preparation.h"
#include "search/weak_typing.h"

namespace halfwise {
namespace {

using Outcome = FixResult::Outcome;

Precision precision_of(const JobOptions& job, const FixOptions& options) {
  if (job.precision == Precision::kTf32) {
    throw InputError(
        "TF32 is a setting of the runtime, not a type that a file can have; use `halfwise compare "
        "--precision tf32` to test it, or fix for fp16 or bf16");
  }
  if (options.plan && options.plan->bytes != DType::kUndefined)
    return options.plan->bytes == DType::kI8 ? Precision::kInt8 : Precision::kFp8;
  if (options.plan) return options.plan->half() == DType::kBF16 ? Precision::kBf16 : Precision::kFp16;
  return job.precision.value_or(Precision::kFp16);
}

std::vector<Sample> stress_samples(const Job& job, const std::string& shapes) {
  if (shapes.empty()) return {};
  const auto size = [](const Sample& sample) { return sample.inputs.empty() ? 0 : sample.inputs[0].size(); };
  return {stretched(*std::ranges::max_element(job.samples, {}, size), job.model.graph.inputs, shapes)};
}

/// The nodes that the faults of range need in FP32. The search sees overflow for itself, and only where the repairs
/// have left it.
std::set<std::string> needed_wide(const Diagnosis& diagnosis, const std::vector<Repair>& repairs) {
  std::set<std::string> ids;
  for (const Finding& finding : diagnosis.findings) {
    using enum Kind;
    const Kind kind = finding[0].kind;
    if (kind == kNormSquareOverflow || kind == kActivationOverflow || kind == kAttentionScoreOverflow ||
        kind == kMaskConstant || kind == kConstantRange)
      continue;
    for (const Cause& cause : finding) {
      if (std::ranges::any_of(repairs, [&](const Repair& edit) {
            return edit.kind < Repair::Kind::kFold && cause.widen.contains(edit.tensor);
          }))
        continue;
      std::ranges::copy_if(cause.widen, std::inserter(ids, ids.end()),
                           [&](const std::string& id) { return diagnosis.kept_for_range.contains(id); });
    }
  }
  return ids;
}

/// The seconds that a multiply-add takes in the products of each node.
std::map<std::string, double> rates_of(const std::vector<KernelTime>& kernels) {
  std::map<std::string, std::pair<double, double>> totals;
  for (const KernelTime& kernel : kernels) {
    for (const std::string& node : kernel.nodes) {
      totals[node].first += kernel.seconds;
      totals[node].second += static_cast<double>(kernel.multiply_adds);
    }
  }
  std::map<std::string, double> rates;
  for (const auto& [node, total] : totals) rates[node] = total.first / total.second;
  return rates;
}

/// The time limit, which acts only while there is a search to end.
struct Deadline {
  std::optional<double> seconds;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  bool acts = false;

  void check() const {
    if (acts && seconds && std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > *seconds)
      throw Cancelled(Cancelled::By::kTimeLimit);
  }
};

class Fixer {
 public:
  Fixer(const Job& job, const FixOptions& options, Precision precision)
      : job_(job),
        options_(options),
        half_(dtype_of(precision)),
        numerics_{.half_sums = job.options.half_sums},
        reference_(job, stress_samples(job, options.max_shapes)) {
    reference_.require_no_nan();
    reference_.check_noise();
    result_.options = options;
    result_.precision = precision;
    result_.original_opset = job.model.opset();
    if (!options.check.empty()) check_.emplace(options.check);
  }

  FixResult run(Deadline& deadline) {
    warn_of_samples();
    if (check_ && !passes_check(job_.options.model)) {
      result_.outcome = Outcome::kFp32FailsCheck;
      result_.verdict = reference_.judge(job_.model, {"FP32"});
      return std::move(result_);
    }
    if (!options_.observed.empty()) compare_observed();
    try {
      deadline.acts = !options_.plan;
      prepare_model();
      std::optional<Found> found = prepared_->given ? std::nullopt : search();
      deadline.acts = false;
      finish(prepared_->given ? apply_given() : settle(std::move(found)));
    } catch (const Cancelled& stop) {
      deadline.acts = false;
      finish(settle(best_after(stop)));
    }
    return std::move(result_);
  }

 private:
  void prepare_model() {
    const bool digits = options_.plan || !plain_holds() || is_quantized(result_.precision);
    const std::set<std::string> underflowing = needed_wide(diagnosis_, {});
    prepared_.emplace(prepare(reference_, options_, result_.precision, options_.repairs, digits, underflowing));
    result_.rejected_repairs = prepared_->rejected;
    result_.findings = diagnosis_.findings;
    if (is_quantized(result_.precision) && !options_.plan) diagnose_bytes();
    if (options_.plan ? options_.plan->round_weights || options_.round_weights : options_.round_weights) {
      const FittedRounding fitted = fit_rounding(reference_, prepared_->retyper);
      result_.rounding = {fitted.layers, fitted.candidates, fitted.error_left};
    }
  }

  void finish(const Plan& plan) {
    describe(plan);
    if (result_.passed()) write(plan);
  }

  /// What a stopped search has to show. A time limit always ends with a file, while Ctrl-C never touches the output.
  Found best_after(const Cancelled& stop) {
    std::optional<Found> found = search_ ? search_->so_far() : std::nullopt;
    if (found && check_ && !passes_check(prepared_->retyper.apply(found->plan))) found.reset();
    result_.stopped = stop.by;
    result_.trade_offs.clear();
    if (stop.by == Cancelled::By::kUser) {
      if (!found || found->plan.empty()) throw Cancelled(stop.by);
      result_.options.output.replace_extension(".interrupted.onnx");
      check_destination(job_.options, result_.options.output);
    }
    result_.warnings.push_back(fmt::format(
        "{} ended the search; {}.", stop.by == Cancelled::By::kUser ? "Ctrl-C" : "The --time-limit",
        found ? "this is the best plan that had passed on every sample, and a whole search may find a faster one"
              : "no plan had passed by then, so every node is FP32. Allow more time, or give fewer samples"));
    return found.value_or(Found());
  }

  void warn_of_samples() {
    if (job_.model.graph.inputs.empty()) return;
    if (const size_t count = count_distinct(job_.samples); count < kFewSamples) {
      result_.warnings.push_back(
          fmt::format("With {}, the margin for other inputs is a guess; give {} or more different ones.",
                      counted(static_cast<int64_t>(count), "distinct sample"), kFewSamples));
    }
    if (job_.has_generated_samples() || looks_random(job_.samples))
      result_.warnings.emplace_back(
          "The samples look like random data. Real inputs have other ranges and errors, so this proves little for "
          "them.");
    if (const int64_t newest = options_.target.runtime().newest_opset; job_.model.opset() > newest)
      result_.warnings.push_back(fmt::format("The model has opset {}, and {} is only known to read up to {}.",
                                             job_.model.opset(), options_.target.name(), newest));
  }

  template <class ModelOrPath>
  bool passes_check(const ModelOrPath& model) {
    job_.options.progress(fmt::format("running the --check command, time {}", ++result_.checks));
    return check_->passes(model, job_.options.inputs);
  }

  void compare_observed() {
    constexpr double kMostFromRounding = 10;
    std::vector<size_t> given(job_.samples.size());
    std::iota(given.begin(), given.end(), 0);
    Reference reference = reference_.subset(given);
    const Outputs observed = outputs_in(load_recording(options_.observed, job_.samples), reference, options_.observed);
    Outputs emulated;
    reference.judge(options_.observed_model.empty()
                        ? in_precision(job_, job_.model, reference.model(), result_.precision)
                        : load_runnable_model(options_.observed_model),
                    {.label = "emulating the deployment", .numerics = numerics_, .keep = &emulated});
    const std::vector<double> theirs = scaled_errors(observed, observed, reference);
    const std::vector<double> ours = scaled_errors(emulated, observed, reference);
    std::array<double, 2> squares = {};
    bool broken = false;
    for (size_t at = 0; at < ours.size(); ++at) {
      broken = broken || (std::isnan(theirs[at]) && !std::isnan(ours[at]));
      if (std::isnan(theirs[at] + ours[at])) continue;
      squares = {squares[0] + theirs[at] * theirs[at], squares[1] + ours[at] * ours[at]};
    }
    const double ratio = std::sqrt(squares[0] / squares[1]);
    if (ratio > kMostFromRounding ||
        (broken && std::ranges::none_of(ours, [](double error) { return std::isnan(error); }))) {
      throw InputError(
          "the outputs in '{}' are {}, which rounding does not explain and no margin covers; run `halfwise explain "
          "--observed`, or name the file that was deployed with --observed-model",
          options_.observed.string(),
          ratio > kMostFromRounding ? number(ratio) + " times as wrong as the emulation"
                                    : "not finite where the emulation is");
    }
    // A fault of range is the same in both, and hides the rounding.
    constexpr double kGross = 0.1;  // RMS error over RMS value
    if (std::isfinite(ratio) && squares[1] < kGross * kGross * static_cast<double>(ours.size())) {
      result_.observed_ratio = ratio;
    } else {
      result_.warnings.emplace_back(
          "The observed outputs show no ordinary rounding to size the margin by. Deploy this file, and give it as "
          "--observed-model with its outputs.");
    }
  }

  /// Runs the plain precision, and diagnoses it on its worst samples if it fails.
  bool plain_holds() {
    constexpr size_t kDiagnosed = 3;
    PlannedModel subject =
        plain_planned(job_.model, reference_.model(),
                      is_quantized(result_.precision) ? Precision::kFp16 : result_.precision, numerics_.half_sums);

    Outputs outputs;
    const Verdict verdict = reference_.judge(subject.model_with({}),
                                             {.label = subject.label, .numerics = subject.numerics, .keep = &outputs});

    verdict.require_evidence();
    if (verdict.passed()) return error_on_many_inputs(verdict) * margin_of(verdict) <= 1;

    std::vector<size_t> worst = verdict.worst_samples();
    // A metric over the whole set may need all of it to fail.
    for (const size_t count : {std::min(kDiagnosed, worst.size()), worst.size()}) {
      const std::vector<size_t> chosen(worst.begin(), worst.begin() + static_cast<ptrdiff_t>(count));
      Reference part = reference_.subset(chosen);
      Outputs shown;
      for (const size_t sample : chosen) shown.push_back(outputs[sample]);
      const Verdict there = part.judge(shown);
      if (there.passed()) continue;
      const Sensitivities sensitivities = measure_sensitivities(part, subject.retyper, subject.numerics, kDiagnosed);
      std::vector<WeightRisk> weights = find_stored_weight_risks(subject.retyper);
      weigh_risks(weights, part, subject.retyper.model(), format_of(half_), sensitivities);
      diagnosis_ = diagnose(part, subject, there, sensitivities, weights);
      break;
    }
    return false;
  }

  /// Puts the causes of plain 8 bits before those of the FP16 around them, whose ordinary rounding is small beside
  /// them.
  void diagnose_bytes() {
    const Model model = in_precision(job_, job_.model, reference_.model(), result_.precision);
    const Verdict verdict = reference_.judge(model, {plain(result_.precision), numerics_});
    if (verdict.passed()) return;
    std::erase_if(result_.findings, [](const Finding& finding) { return finding[0].kind == Kind::kRounding; });
    const Diagnosis found =
        diagnose_quantization(reference_, model, find_qdq_pairs(model, &reference_.model()), verdict, true);
    result_.findings.insert(result_.findings.begin(), found.findings.begin(), found.findings.end());
  }

  /// How much larger than on the samples the error is to be expected in use, apart from chance.
  [[nodiscard]] double deployment_factor() const {
    constexpr double kForFitting = 1.3;  // ranges and roundings that were fitted to the samples flatter them
    const bool fitted =
        (is_quantized(result_.precision) || (result_.rounding && result_.rounding->layers > 0)) && !options_.margin;
    return std::max(result_.observed_ratio.value_or(1), 1.0) * (fitted ? kForFitting : 1);
  }

  [[nodiscard]] double margin_of(const Verdict& verdict) const {
    return options_.margin.value_or(margin_for(tail_of(verdict.by_sample), count_distinct(job_.samples))) *
           deployment_factor();
  }

  /// Whether times can be measured: there is a GPU, and the user has named no other.
  [[nodiscard]] bool measures() const { return job_.devices.chosen().kind() == "cuda" && !options_.target.names_gpu(); }

  [[nodiscard]] Runner runner_of(Model model, Numerics numerics = {}) const {
    return {std::move(model), job_.devices, job_.devices.chosen(), numerics};
  }

  FixResult::Timing time(const Plan& plan) {
    constexpr double kSeconds = 0.1;
    job_.options.progress("timing the plan");
    const auto seconds = [&](Model model) {
      const std::vector<double> times =
          runner_of(std::move(model), {.exact = false}).time(job_.samples[0].inputs, kSeconds);
      return times[times.size() / 10];  // the slower runs may have shared the GPU
    };
    return {result_.timing ? result_.timing->fp32 : seconds(reference_.model()),
            seconds(prepared_->retyper.apply(plan))};
  }

  Plan apply_given() {
    const Plan& plan = *prepared_->given;
    const Model model = prepared_->retyper.apply(plan);
    result_.verdict = reference_.judge(model, {"checking the plan", numerics_});
    result_.verdict.require_evidence();
    result_.margin = margin_of(result_.verdict);
    if (!result_.verdict.passed()) {
      result_.outcome = Outcome::kNoPlanPasses;
    } else if (check_ && !passes_check(model)) {
      result_.outcome = Outcome::kPlansFailCheck;
    } else if (result_.verdict.error_over_limit() * result_.margin > 1) {
      result_.warnings.emplace_back(
          "The plan passes with less than the margin; search again without --plan for one that keeps it.");
    }
    if (const size_t missing = options_.plan->repairs.size() - prepared_->repairs.size(); missing > 0)
      result_.warnings.push_back(
          fmt::format("{} of the plan did not fit this model.", counted(static_cast<int64_t>(missing), "repair")));
    if (measures()) result_.timing = time(plan);
    return plan;
  }

  SearchOptions search_options() {
    Retyper& retyper = prepared_->retyper;
    SearchOptions options{{options_.headroom, needed_wide(diagnosis_, prepared_->repairs), prepared_->forced,
                           options_.target.runtime().has_wide_results},
                          numerics_,
                          options_.target,
                          {},
                          options_.margin,
                          deployment_factor(),
                          count_distinct(job_.samples),
                          prepared_->byte_prices};
    std::erase_if(options.constraints.keep_wide, [&](const std::string& id) {
      return options_.mixes_types && retyper.narrowings().contains(id) &&
             retyper.narrowings().at(id).half == DType::kBF16 && is_underflow(id);
    });
    if (!measures()) return options;
    constexpr double kLaunchSeconds = 1.2e-6;  // of an empty kernel in a CUDA graph
    job_.options.progress("timing the products");
    const std::vector<Tensor>& inputs = job_.samples[0].inputs;
    try {
      options.rates = {rates_of(runner_of(retyper.model()).profile(inputs, true)),
                       rates_of(runner_of(retyper.apply(retyper.plain_plan())).profile(inputs, true)),
                       kLaunchSeconds * static_cast<double>(reference_.samples().size())};
      if (is_quantized(result_.precision) && options_.target.runtime().name == "halfwise")
        options.rates.byte =
            rates_of(runner_of(retyper.apply(retyper.with_quantized(retyper.plain_plan()))).profile(inputs, true));
    } catch (const InputError&) {
      options.rates = {};  // with everything in 16 bits, an index or a shape can go wrong
    }
    // Where a 16-bit kernel of ours is the slower, another runtime's need not be.
    for (auto& [label, rate] : options.rates.half) {
      if (options_.target.runtime().name != "halfwise" && options.rates.wide.contains(label))
        rate = std::min(rate, options.rates.wide.at(label));
    }
    return options;
  }

  [[nodiscard]] bool is_underflow(const std::string& id) const {
    return std::ranges::any_of(diagnosis_.findings, [&](const Finding& finding) {
      return finding[0].kind == Kind::kEpsUnderflow &&
             std::ranges::any_of(finding, [&](const Cause& cause) { return cause.widen.contains(id); });
    });
  }

  /// Nothing if every plan fails the user's check.
  std::optional<Found> search() {
    Search& search = search_.emplace(reference_, prepared_->retyper, search_options());
    std::optional<Found> found = search.run();
    result_.trade_offs = search.trade_offs();
    const auto is_settled = [&] {
      return !check_ || found->plan.empty() || !found->verdict.passed() ||
             passes_check(prepared_->retyper.apply(found->plan));
    };
    while (found && !is_settled()) {
      result_.verdict = found->verdict;
      found = search.safer();
    }
    return found;
  }

  Plan settle(std::optional<Found> found) {
    if (search_) {
      result_.margin = search_->margin();
      result_.trials = search_->trials();
      result_.unreached_nodes = std::ranges::count_if(prepared_->retyper.narrowings(), [&](const auto& entry) {
        return !search_->sensitivities().nodes.contains(entry.first);
      });
    }
    if (!found) {
      result_.outcome = Outcome::kPlansFailCheck;
      return {};
    }
    if (measures() && !found->plan.empty()) {
      constexpr double kNoise = 1.02;
      result_.timing = time(found->plan);
      if (result_.timing->plan > kNoise * result_.timing->fp32 && prepared_->forced.empty()) found->plan.clear();
    }
    if (found->plan.empty()) {  // so the file may as well be the user's own graph
      search_.reset();
      FixOptions plain = options_;
      plain.overrides = {};
      plain.mixes_types = false;
      prepared_.emplace(prepare(reference_, plain, Precision::kFp16, false, false, {}));
      found = {{}, reference_.judge(prepared_->retyper.apply({}), {"checking the result", numerics_})};
      result_.rounding.reset();
    }
    result_.verdict = found->verdict;
    result_.estimated_speedup = found->speedup;
    if (!result_.verdict.passed()) result_.outcome = Outcome::kNoPlanPasses;
    return found->plan;
  }

  void describe(const Plan& plan) {
    const Retyper& retyper = prepared_->retyper;
    result_.plan = {retyper.model().opset(), result_.rounding && result_.rounding->layers > 0, prepared_->repairs,
                    entries_of(retyper, plan)};
    result_.nodes = retyper.narrowings().size();
    result_.half_nodes = plan.size();
    if (is_quantized(result_.precision)) describe_bytes(plan);
    for (const MetricScore& metric : result_.verdict.metrics) {
      if (metric.coarseness == 1 || options_.margin) continue;
      result_.warnings.push_back(
          fmt::format("Among {}, {} cannot show so small a loss, so the margin is {} times wider; more samples allow a "
                      "faster plan.",
                      counted(metric.items, "item"), metric.name, number(metric.coarseness)));
    }
  }

  /// The repairs that go with a node's quantization are made only if it is 8-bit.
  void describe_bytes(const Plan& plan) {
    const Quantization& quantization = prepared_->retyper.quantization();
    std::set<std::string> corrected;
    for (const Node& node : prepared_->retyper.model().graph.nodes) {
      if (!plan.contains(node.id()) || plan.at(node.id()) != Width::kQuantized) continue;
      const Quantization::Site& site = quantization.sites.at(node.id());
      ++result_.byte_nodes;
      result_.calibrators[node.inputs[site.input]] = quantization.activations.at(node.inputs[site.input]).calibrator;
      if (site.shift.size() > 0) corrected.insert(node.id());
    }
    result_.quantizable_nodes = quantization.sites.size();
    result_.plan.bytes = quantized_type_of(result_.precision);
    result_.plan.calibrator = options_.plan ? options_.plan->calibrator : job_.options.choices.calibrator;
    std::erase_if(result_.plan.repairs, [&](const Repair& edit) {
      return (edit.kind == Repair::Kind::kSmooth && !result_.calibrators.contains(edit.tensor)) ||
             (edit.kind == Repair::Kind::kCorrectBias && !corrected.contains(edit.tensor));
    });
  }

  /// What the runtime may do unasked. FP16 sums are slow to emulate, so one sample stands for all.
  void try_other_arithmetic(const Model& model, const Plan& plan) {
    const Shares& shares = result_.verdict.shares;
    const double error_over_limit = result_.verdict.error_over_limit();
    if (options_.target.has_tf32()) {
      const bool has_wide_products = shares.half_multiply_adds + shares.quantized_multiply_adds < shares.multiply_adds;
      result_.with_tf32 =
          has_wide_products ? reference_.judge(model, {"with TF32", {true, numerics_.half_sums}, 1}).error_over_limit()
                            : error_over_limit;
    }
    if (half_ != DType::kF16 || plan.empty() || result_.byte_nodes > 0) return;
    Reference worst = reference_.subset({result_.verdict.worst_samples()[0]});
    result_.with_half_sums = numerics_.half_sums
                                 ? error_over_limit
                                 : worst.judge(model, {"with FP16 sums", {.half_sums = true}}).error_over_limit();
  }

  void write(const Plan& plan) {
    const Model mixed = prepared_->retyper.apply(plan);
    for_each_node(mixed.graph, [&](const Node& node) { result_.casts += node.is("Cast") ? 1 : 0; });
    try_other_arithmetic(mixed, plan);
    save_model(mixed, result_.options.output);
    if (options_.target.runtime().typing == Runtime::Typing::kStrong || is_quantized(result_.precision)) return;
    const WeakFiles files(result_.options.output);
    write_weak_files(files, prepared_->retyper, plan, result_.verdict.coverage, result_.needs_no_tf32());
    result_.weak_files = {files.model, files.script, files.snippet};
  }

  const Job& job_;
  const FixOptions& options_;
  DType half_;
  Numerics numerics_;
  Reference reference_;
  std::optional<UserCheck> check_;
  Diagnosis diagnosis_;
  std::optional<Prepared> prepared_;
  std::optional<Search> search_;
  FixResult result_;
};

}  // namespace

FixResult fix(const JobOptions& job_options, const FixOptions& options) {
  const Precision precision = precision_of(job_options, options);
  check_destination(job_options, options.output);
  if (options.target.runtime().typing != Runtime::Typing::kStrong) {
    const WeakFiles files(options.output);
    for (const auto* path : {&files.model, &files.script, &files.snippet}) check_destination(job_options, *path);
  }
  JobOptions own = job_options;
  Deadline deadline{options.time_limit};
  own.progress = [&](const std::string& text) {
    job_options.progress(text);
    deadline.check();
  };
  if (is_quantized(precision)) own.precision = precision;
  if (is_quantized(precision) && own.half_sums)
    throw InputError("8-bit products sum in 32 bits; leave out --accumulate");
  const Job job(std::move(own));
  check_target(job, options, precision);
  return Fixer(job, options, precision).run(deadline);
}

}  // namespace halfwise
