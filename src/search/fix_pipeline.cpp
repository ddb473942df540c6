#include "search/fix_pipeline.h"

#include "diagnose/plain_check.h"
#include "search/measured_rates.h"
#include "search/target_runtime.h"
#include "targets/kernel_costs.h"

namespace halfwise {

FixPipeline::FixPipeline(Session& session, const FixRequest& request, Margin margin, Acceptance accepts)
    : session_(session),
      request_(request),
      margin_(margin),
      accepts_(std::move(accepts)),
      emulator_(session.executor(request.numerics)),
      runtime_(open_target_runtime(request, session.devices(), request.numerics.tf32)) {
  margin_.is_fitted = is_quantized(request.precision);
  selection_.numerics = request.numerics;
}

bool FixPipeline::is_accepted(const Plan& plan) { return !accepts_ || accepts_(prepared_->retyper.apply(plan)); }

Verdict FixPipeline::judge(const Model& typed, const std::string& label) {
  return session_.evaluate(typed, runtime_ ? *runtime_ : *emulator_, {label});
}

bool FixPipeline::holds(const Verdict& verdict) const {
  return verdict.error_over_limit() * (search_ ? search_->margin() : margin_.of(verdict)) <= 1;
}

bool FixPipeline::give_up_tf32(const Model& typed, const Verdict& verdict) {
  Numerics without = selection_.numerics;
  if (!std::exchange(without.tf32, false) || holds(verdict)) return false;
  const Verdict there = session_.evaluate(typed, without, {"without TF32"});
  const double with =
      runtime_ ? session_.evaluate(typed, *emulator_, {"with TF32"}).error_over_limit() : verdict.error_over_limit();
  // The worst element differs by luck too, which is no reason for a setting.
  if (!there.passed() || (with <= 1 && there.error_over_limit() >= kAim * with)) return false;
  selection_.numerics = without;
  emulator_.emplace(session_.executor(without));
  runtime_ = open_target_runtime(request_, session_.devices(), false);
  return true;
}

std::optional<Timing> FixPipeline::time(const Model& typed) {
  const Target& target = request_.target;
  const bool on_engine = target.runtime().name == "halfwise" && session_.devices().gpu() != nullptr;
  const bool on_runtime =
      runtime_ && runtime_->info().has_real_times && target.table() != nullptr && target.runtime().name != "tensorrt";
  if (target.names_gpu() || !(on_engine || on_runtime)) return std::nullopt;
  session_.monitor.step("timing the plan");
  const BackendExecutor engine = session_.executor({.exact = false});
  const auto seconds = [&](const Executor& executor, const Model& model) {
    return executor.load(model)->time(session_.samples()[0]);
  };
  try {
    if (!original_seconds_)
      original_seconds_ = on_engine
                              ? seconds(engine, session_.model())
                              : seconds(*open_target_runtime(request_, session_.devices(), true), session_.model());
    return Timing{*original_seconds_, on_engine ? seconds(engine, typed) : seconds(*runtime_, typed),
                  on_engine ? "halfwise's own GPU back end" : runtime_->info().device_name};
  } catch (const RefusedModel&) {
    return std::nullopt;  // the original does not run there, so there is nothing to compare with
  }
}

void FixPipeline::diagnose_and_prepare() {
  const bool quantizes = is_quantized(request_.precision);
  bool plain_holds = false;
  if (!request_.saved) {
    Numerics numerics = request_.numerics;
    numerics.tf32 = false;  // a cause is tested by keeping it in true FP32
    PlainCheck plain = check_plain(session_, quantizes ? Precision::kFp16 : request_.precision, numerics);
    plain_holds = plain.verdict.passed() && error_on_many_inputs(plain.verdict) * margin_.of(plain.verdict) <= 1;
    diagnosis_ = std::move(plain.diagnosis);
  }
  prepared_.emplace(prepare(session_, request_, !plain_holds || quantizes, needed_in_fp32(diagnosis_, {})));
  selection_.findings = diagnosis_.findings;
  if (quantizes && !request_.saved)
    add_quantization_findings(session_, {.precision = request_.precision, .calibrator = request_.calibrator},
                              selection_.findings);
  if (request_.round_weights) {
    selection_.rounding = fit_rounding(session_, prepared_->retyper);
    margin_.is_fitted = margin_.is_fitted || selection_.rounding->layers > 0;
  }
}

void FixPipeline::search_in_emulation() {
  const Target& target = request_.target;
  const bool measures =
      target.runtime().name == "halfwise" && session_.devices().gpu() != nullptr && !target.names_gpu();
  SearchOptions options{constraints_for(request_, *prepared_, diagnosis_),
                        selection_.numerics,
                        target,
                        measures ? measure_rates(session_, prepared_->retyper, request_) : MeasuredRates(),
                        margin_,
                        prepared_->quantization};
  found_ = search_.emplace(session_, *emulator_, prepared_->retyper, std::move(options)).run();
}

/// Of the best plans, takes the one that is fastest there among those that hold there. If none does, searches there.
void FixPipeline::pick_on_runtime() {
  constexpr size_t kFinalists = 3;
  std::vector<Found> finalists = search_->finalists(kFinalists);
  std::erase_if(finalists, [this](const Found& other) { return other.plan == found_->plan; });
  finalists.insert(finalists.begin(), *found_);
  std::optional<double> least_seconds;
  for (Found& finalist : finalists) {
    const Model typed = prepared_->retyper.apply(finalist.plan);
    finalist.verdict = judge(typed, "checking on the runtime");
    if (!holds(finalist.verdict)) continue;
    const std::optional<Timing> timing = time(typed);
    if (!least_seconds || (timing && timing->plan < *least_seconds)) {
      least_seconds = timing ? timing->plan : 0;
      found_ = finalist;
    }
    if (!timing) return;
  }
  if (!least_seconds) found_ = search_->run_on(*runtime_);
}

void FixPipeline::search() {
  diagnose_and_prepare();
  if (prepared_->given) return;
  search_in_emulation();
  if (give_up_tf32(prepared_->retyper.apply(found_->plan), found_->verdict)) search_in_emulation();
  selection_.trade_offs = search_->trade_offs();
  if (runtime_ && found_->verdict.passed()) pick_on_runtime();
  while (found_ && !found_->plan.empty() && found_->verdict.passed() && !is_accepted(found_->plan)) {
    selection_.verdict = found_->verdict;
    found_ = search_->safer();
  }
}

bool FixPipeline::keep_best_so_far() {
  selection_.trade_offs.clear();
  const std::optional<Found> best = search_ ? search_->so_far() : std::nullopt;
  has_plan_ = best && !best->plan.empty() && is_accepted(best->plan);
  found_ = has_plan_ ? *best : Found();
  return has_plan_;
}

Selection FixPipeline::select() {
  if (request_.saved) {
    apply_saved();
  } else {
    settle();
  }
  if (selection_.is_refused || !selection_.verdict.passed()) return selection_;
  const Model typed = prepared_->retyper.apply(selection_.plan);
  selection_.speed =
      (search_ ? search_->baseline() : Baseline(session_, request_.target)).estimate(typed, selection_.numerics.tf32);
  // Only our own back ends count the work.
  if (runtime_) selection_.verdict.shares = session_.evaluate(typed, *emulator_, {"counting the work"}).shares;
  return selection_;
}

void FixPipeline::apply_saved() {
  selection_.plan = *prepared_->given;
  const Model typed = prepared_->retyper.apply(selection_.plan);
  selection_.verdict = judge(typed, "checking the plan");
  if (give_up_tf32(typed, selection_.verdict)) selection_.verdict = judge(typed, "checking the plan");
  selection_.verdict.require_evidence();
  selection_.margin = margin_.of(selection_.verdict);
  selection_.is_refused = selection_.verdict.passed() && !is_accepted(selection_.plan);
  selection_.timing = time(typed);
}

/// Whether the plan that was found is worth more than the user's own graph.
bool FixPipeline::gains() const {
  constexpr double kNoise = 1.02;
  const bool narrows =
      std::ranges::any_of(found_->plan, [](const auto& entry) { return !splits_for_tf32(entry.second); });
  // A plan in 16 bits is smaller too, so a tie is enough.
  if (const auto& timing = selection_.timing)
    return narrows ? timing->plan <= kNoise * timing->original : kNoise * timing->plan <= timing->original;
  return has_fitted_costs(request_.target.runtime()) ? found_->speedup >= kNoise : narrows;
}

/// The user's own graph takes the place of the plan, unless it is the worse one and does not hold.
void FixPipeline::fall_back_on_original() {
  Prepared original =
      prepare(session_, {.target = request_.target, .repairs = false, .opset = request_.opset}, false, {});
  const Model typed = original.retyper.apply({});
  Verdict verdict = judge(typed, "checking the original");
  const bool has_other = has_plan_ && found_->verdict.passed();
  if (!has_other && give_up_tf32(typed, verdict)) verdict = judge(typed, "checking the original");

  if (has_other && !holds(verdict) &&
      (!verdict.passed() || found_->verdict.error_over_limit() < kAim * verdict.error_over_limit())) {
    selection_.original_error = verdict.error_over_limit();
    return;
  }
  search_.reset();
  prepared_.emplace(std::move(original));
  found_ = {{}, std::move(verdict)};
  selection_.is_original = true;
  selection_.rounding.reset();
  selection_.timing.reset();
}

void FixPipeline::settle() {
  if (search_) {
    selection_.margin = search_->margin();
    selection_.trials = search_->trials();
    selection_.unreached_nodes = std::ranges::count_if(prepared_->retyper.narrowings(), [&](const auto& entry) {
      return !search_->sensitivities().nodes.contains(entry.first);
    });
  }
  selection_.is_refused = !found_;
  if (!found_) return;
  if (has_plan_ && found_->verdict.passed()) {
    const Model typed = prepared_->retyper.apply(found_->plan);
    if (runtime_ && found_->verdict.coverage.executor.elsewhere.empty())
      found_->verdict = judge(typed, "checking on the runtime");
    selection_.timing = time(typed);
  }
  if (!has_plan_ || (prepared_->forced.empty() && !(found_->verdict.passed() && gains()))) fall_back_on_original();
  selection_.plan = found_->plan;
  selection_.verdict = found_->verdict;
}

}  // namespace halfwise
