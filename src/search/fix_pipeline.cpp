#include "search/fix_pipeline.h"

#include "diagnose/plain_check.h"
#include "search/measured_rates.h"

namespace halfwise {

FixPipeline::FixPipeline(Session& session, const FixRequest& request, Margin margin, Acceptance accepts)
    : session_(session),
      request_(request),
      margin_(margin),
      accepts_(std::move(accepts)),
      executor_(session.executor(request.numerics)) {
  margin_.is_fitted = is_quantized(request.precision);
}

bool FixPipeline::is_accepted(const Plan& plan) { return !accepts_ || accepts_(prepared_->retyper.apply(plan)); }

bool FixPipeline::can_time() const {
  return session_.devices().gpu() != nullptr && !request_.target.names_gpu() &&
         request_.target.runtime().name == "halfwise";
}

void FixPipeline::time(const Plan& plan) {
  session_.monitor.step("timing the plan");
  const BackendExecutor engine = session_.executor({.exact = false});
  const auto seconds = [&](Model model) { return engine.load(std::move(model))->time(session_.samples()[0]); };
  selection_.timing = {seconds(session_.fp32_model()), seconds(prepared_->retyper.apply(plan))};
}

void FixPipeline::diagnose_and_prepare() {
  const bool quantizes = is_quantized(request_.precision);
  bool plain_holds = false;
  if (!request_.saved) {
    PlainCheck plain = check_plain(session_, quantizes ? Precision::kFp16 : request_.precision, request_.numerics);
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

void FixPipeline::search() {
  diagnose_and_prepare();
  if (prepared_->given) return;
  SearchOptions options{constraints_for(request_, *prepared_, diagnosis_),
                        request_.numerics,
                        request_.target,
                        can_time() ? measure_rates(session_, prepared_->retyper, request_) : MeasuredRates(),
                        margin_,
                        prepared_->quantization};
  found_ = search_.emplace(session_, executor_, prepared_->retyper, std::move(options)).run();
  selection_.trade_offs = search_->trade_offs();
  while (found_ && !found_->plan.empty() && found_->verdict.passed() && !is_accepted(found_->plan)) {
    selection_.verdict = found_->verdict;
    found_ = search_->safer();
  }
}

bool FixPipeline::keep_best_so_far() {
  selection_.trade_offs.clear();
  const std::optional<Found> best = search_ ? search_->so_far() : std::nullopt;
  const bool has_plan = best && !best->plan.empty() && is_accepted(best->plan);
  found_ = has_plan ? *best : Found();
  return has_plan;
}

Selection FixPipeline::select() {
  if (request_.saved) {
    apply_saved();
  } else {
    settle();
  }
  return selection_;
}

void FixPipeline::apply_saved() {
  selection_.plan = *prepared_->given;
  selection_.verdict = session_.evaluate(prepared_->retyper.apply(selection_.plan), executor_, {"checking the plan"});
  selection_.verdict.require_evidence();
  selection_.margin = margin_.of(selection_.verdict);
  selection_.is_refused = selection_.verdict.passed() && !is_accepted(selection_.plan);
  if (can_time()) time(selection_.plan);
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
  if (can_time() && !found_->plan.empty()) {
    constexpr double kNoise = 1.02;
    time(found_->plan);
    if (selection_.timing->plan > kNoise * selection_.timing->fp32 && prepared_->forced.empty()) found_->plan.clear();
  }
  if (found_->plan.empty()) {  // so the file may as well be the user's own graph, unless it is faster fused
    search_.reset();
    if (std::ranges::none_of(prepared_->repairs, &Repair::is_runtime_fusion)) {
      prepared_.emplace(
          prepare(session_, {.target = request_.target, .repairs = false, .opset = request_.opset}, false, {}));
    }
    found_ = {{}, session_.evaluate(prepared_->retyper.apply({}), executor_, {"checking the result"})};
    selection_.rounding.reset();
  }
  selection_.plan = found_->plan;
  selection_.verdict = found_->verdict;
  selection_.estimated_speedup = found_->speedup;
}

}  // namespace halfwise
