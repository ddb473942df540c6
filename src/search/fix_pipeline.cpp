#include "search/fix_pipeline.h"

#include "base/lists.h"
#include "diagnose/plain_check.h"
#include "ops/schema.h"
#include "rewrite/tied_weights.h"
#include "samples/sample_quality.h"
#include "search/measured_rates.h"
#include "search/rare_ties.h"
#include "search/target_runtime.h"
#include "targets/kernel_costs.h"

namespace halfwise {

FixPipeline::FixPipeline(Session& given, const FixRequest& request, Margin margin, Acceptance accepts)
    : given_(given),
      session_(given),
      request_(request),
      margin_(std::move(margin)),
      accepts_(std::move(accepts)),
      emulator_(given.executor(request.numerics)),
      trtexec_(TrialBuilds::open(request)) {
  for_each_node(given.model().graph, [this](const Node& node) {
    if (is_plugin(node) && request_.provider.empty()) request_.provider = "none";  // which would refuse every plan
  });
  runtime_ = open_target_runtime(request_, given.devices(), request.numerics.tf32);
  ports_for(given, request);  // refuses before any work is done
  margin_.is_fitted = is_quantized(request.precision);
  constexpr double kForWeights = 3;  // which so get eight ninths of the squared error
  if (request.weight_bits > 0) margin_.reserve = kForWeights;
  selection_.numerics = request.numerics;
}

bool FixPipeline::holds_with_either_sums(const Model& typed) {
  if (!request_.either_sums) return true;
  Numerics wide = selection_.numerics;
  wide.half_sums = false;
  // A runtime has taken the emulation's place, and sums as it likes.
  return nearly_holds(session_.evaluate(typed, wide, {"with FP32 sums", 1})) &&
         (!runtime_ || nearly_holds(session_.evaluate(typed, *emulator_, {"with FP16 sums", 1})));
}

bool FixPipeline::is_accepted(const Plan& plan) { return !accepts_ || accepts_(prepared_->retyper.apply(plan)); }

Verdict FixPipeline::judge(const Model& typed, const std::string& label) {
  return session_.evaluate(typed, runtime_ ? *runtime_ : *emulator_, {label});
}

bool FixPipeline::holds(const Verdict& verdict) const {
  return margin_.binding_error(verdict) * (search_ ? search_->margin() : margin_.of(verdict)) <= 1;
}

bool FixPipeline::nearly_holds(const Verdict& verdict) const {
  return search_ ? margin_.is_nearly_kept(verdict, search_->margin()) : verdict.passed();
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
      runtime_ && runtime_->info().has_real_times && target.table() != nullptr && !target.is_tensorrt();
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
    PlainCheck plain = check_plain(given_, quantizes ? Precision::kFp16 : request_.precision, numerics);
    plain_holds = plain.verdict.passed() && margin_.binding_error(plain.verdict) * margin_.of(plain.verdict) <= 1;
    diagnosis_ = std::move(plain.diagnosis);
  }
  session_ = with_extremes(given_, request_);
  if (const size_t last = session_.samples().size() - 1; runtime_ && session_.samples()[last].name == "larger") {
    // A runtime may make something else of the original itself at such a shape, which no plan can mend.
    const Verdict there =
        session_.evaluate(given_.fp32_model(), *runtime_, {.label = "checking the original", .first = last});
    request_.derives_larger = std::isfinite(there.derived.error_over_limit());
    if (!request_.derives_larger) session_ = with_extremes(given_, request_);
  }
  const auto& derived = session_.derived_samples();
  for (size_t place = 0; place < derived.size(); ++place) {
    if (derived[place].name == "streamed") margin_.looped.push_back(place);
  }
  if (request_.derives_samples) more_blends_ = blends_for_rare_ties(session_);
  saves_digits_ = !plain_holds || quantizes;
  prepare_model();
  selection_.findings = diagnosis_.findings;
  if (quantizes && !request_.saved)
    add_quantization_findings(given_, {.precision = request_.precision, .calibrator = request_.calibrator},
                              selection_.findings);
}

void FixPipeline::prepare_model() {
  prepared_.emplace(prepare(session_, request_, saves_digits_, needed_in_fp32(diagnosis_, {})));
  prepared_->unbounded = find_unbounded_values(given_, prepared_->retyper);
  selection_.rounding = prepared_->rounding;
  // Every second sample was left out of the fit, and only those speak for other inputs.
  if (selection_.rounding && selection_.rounding->layers > 0)
    margin_.distinct_samples = count_distinct(given_.samples()) / 2;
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
  options.constraints.keep_wide.insert(selection_.suspects.begin(), selection_.suspects.end());
  if (const Instability& noise = given_.check_noise(); noise.error_over_limit > 1 && !noise.tensor.empty()) {
    // Any rounding before the unstable node fails, so there is nothing to try there.
    const GraphIndex graph(prepared_->retyper.model().graph);
    for (const std::string& source : graph.sources(
             noise.tensor, [](const Node&) { return true; }, static_cast<int>(graph.nodes().size())))
      options.constraints.keep_fp32.insert(source);
  }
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

/// The matmuls inside a fused attention cannot be split for TF32. So those that make most of the error are left as
/// they were written, and all of them if that was not enough. Returns whether any more are.
bool FixPipeline::unfuse_sensitive_attention() {
  constexpr double kShare = 0.8;
  if (!selection_.numerics.tf32 || request_.saved) return false;
  std::multimap<double, std::string, std::greater<>> by_error;
  double total = 0;
  for (const auto& [id, work] : search_->sensitivities().nodes) {
    const auto repair = std::ranges::find_if(prepared_->repairs, [&, &id = id](const Repair& each) {
      return each.is_runtime_fusion() && each.detail.ends_with("Attention") && id.starts_with(each.tensor);
    });
    if (repair != prepared_->repairs.end() && work.tf32)
      total += by_error.emplace(work.inner.amount(), repair->tensor)->first;
  }
  const size_t before = request_.unfused.size();
  double taken = 0;
  for (auto next = by_error.begin(); next != by_error.end() && (before > 0 || taken < kShare * total);
       taken += next++->first)
    request_.unfused.insert(next->second);
  if (request_.unfused.size() == before) return false;
  prepare_again();
  return true;
}

void FixPipeline::end_search() {
  if (search_) selection_.trials += search_->trials();
  search_.reset();
  held_out_.clear();
}

void FixPipeline::prepare_again() {
  end_search();
  prepare_model();
}

void FixPipeline::search_once() {
  search_in_emulation();
  while (!holds(found_->verdict) && unfuse_sensitive_attention()) search_in_emulation();
  if (give_up_tf32(prepared_->retyper.apply(found_->plan), found_->verdict)) {
    if (!std::exchange(request_.unfused, {}).empty()) prepare_again();
    search_in_emulation();
  }
  selection_.trade_offs = search_->trade_offs();
  if (runtime_ && found_->verdict.passed()) pick_on_runtime();
}

void FixPipeline::check_saved() {
  const Model typed = prepared_->retyper.apply(*prepared_->given);
  Verdict verdict = judge(typed, "checking the plan");
  if (verdict.error_on_given() <= 1 && !verdict.passed()) {
    const OutputError& worst = verdict.worst();
    selection_.mended_for =
        fmt::format("on the derived input '{}'", worst.worst ? worst.worst->sample : worst.mismatch->sample);
    return;
  }
  if (request_.either_sums) {
    Numerics other = selection_.numerics;
    other.half_sums = runtime_ != nullptr;
    const Verdict second = session_.evaluate(typed, other, {"with the other width of sums"});
    const bool fails_in_fp16 = !(runtime_ ? second : verdict).passed();
    if (std::min(verdict.error_on_given(), second.error_on_given()) <= 1 && !(verdict.passed() && second.passed())) {
      selection_.mended_for = fails_in_fp16 ? "with FP16 sums" : "with FP32 sums";
      return;
    }
  }
  if (give_up_tf32(typed, verdict)) verdict = judge(typed, "checking the plan");
  verdict.require_evidence();
  selection_.margin = margin_.of(verdict);
  selection_.is_refused = verdict.passed() && !is_accepted(*prepared_->given);
  selection_.timing = time(typed);
  found_ = {*prepared_->given, std::move(verdict)};
}

void FixPipeline::search() {
  diagnose_and_prepare();
  if (prepared_->given) check_saved();
  if (!found_) {
    search_until_held_out();
    find_accepted();
  }
  if (!found_ || !found_->verdict.passed() || selection_.is_refused) return;
  if (trtexec_) check_on_trtexec();
  if (request_.weight_bits > 0) choose_weight_bits();
}

Model FixPipeline::typed() {
  if (packed_) return *packed_;
  Model model = prepared_->retyper.apply(selection_.plan);
  if (request_.repairs && !selection_.is_original) model.graph = with_tied_weights(std::move(model.graph));
  return model;
}

const HeldOutCheck& FixPipeline::held_out(const Plan& plan) {
  if (!held_out_.contains(plan)) {
    held_out_[plan] = request_.derives_samples
                          ? check_held_out(session_, prepared_->retyper.apply(plan), runtime_ ? *runtime_ : *emulator_,
                                           margin_, round_, more_blends_)
                          : HeldOutCheck();
  }
  return held_out_.at(plan);
}

bool FixPipeline::is_robust(const Plan& plan) {
  return (count_narrow(plan) == 0 || holds_with_either_sums(prepared_->retyper.apply(plan))) && !held_out(plan).harder;
}

void FixPipeline::search_until_held_out() {
  constexpr size_t kMostRounds = 3;
  for (round_ = 0;; ++round_) {
    search_once();
    if (round_ == kMostRounds || !found_->verdict.passed()) return;
    std::optional<Session> harder = held_out(found_->plan).harder;
    if (!harder) return;
    end_search();
    session_ = std::move(*harder);
  }
}

void FixPipeline::find_accepted() {
  while (found_ && found_->verdict.passed()) {
    std::optional<Found> safer = is_robust(found_->plan) ? std::nullopt : search_->safer(kForRuntime);
    if (!safer) {
      if (std::optional<Session> harder = held_out(found_->plan).harder) {
        // Nothing is safer, so the verdict has to answer for the inputs on which this plan does badly.
        session_ = std::move(*harder);
        found_->verdict = judge(prepared_->retyper.apply(found_->plan), "checking the safest plan");
        if (!found_->verdict.passed()) return;
      }
      if (found_->plan.empty() || is_accepted(found_->plan)) return;
      selection_.verdict = found_->verdict;
      safer = search_->safer();
    }
    found_ = std::move(safer);
  }
}

bool FixPipeline::keep_best_so_far() {
  session_.monitor = given_.monitor;
  if (packed_) return found_->verdict.passed();
  selection_.trade_offs.clear();
  std::optional<Found> best = search_ ? search_->so_far() : std::nullopt;
  if (request_.weight_bits > 0) return false;  // a file without them is not what was asked for
  if (last_built_) best = best_built_;         // once trtexec has spoken, no other plan counts
  found_ = best;
  return best && !best->plan.empty() && is_accepted(best->plan);
}

Selection FixPipeline::select() {
  session_.monitor = given_.monitor;
  if (search_) settle();
  selection_.builds = trtexec_ ? trtexec_->made() : 0;
  if (found_) {
    selection_.plan = found_->plan;
    selection_.verdict = found_->verdict;
  }
  if (selection_.is_refused || !selection_.verdict.passed()) return selection_;
  describe_coverage();
  const Model typed = packed_ ? *packed_ : prepared_->retyper.apply(selection_.plan);
  if (!packed_)  // the latency model has no rates for such weights
    selection_.speed =
        (search_ ? search_->baseline() : Baseline(given_, request_.target)).estimate(typed, selection_.numerics.tf32);
  // Only our own back ends count the work.
  if (!selection_.verdict.coverage.executor.elsewhere.empty())
    selection_.verdict.shares = given_.evaluate(typed, *emulator_, {"counting the work"}).shares;
  return selection_;
}

/// The verdict is left with the errors on the user's samples alone, which `compare` reproduces.
void FixPipeline::describe_coverage() {
  DerivedCoverage& derived = selection_.derived;
  if (const auto check = held_out_.find(selection_.plan); check != held_out_.end() && !check->second.harder)
    derived = {{}, check->second.samples, check->second.error_over_limit};
  for (const Sample& sample : session_.derived_samples()) append_new(derived.kinds, sample.name);
  derived.error_over_limit =
      std::max(derived.error_over_limit, std::exchange(selection_.verdict.derived, {}).error_over_limit());
  for (const auto* ids : {&prepared_->unbounded.readers, &prepared_->unbounded.sums}) {
    for (const std::string& id : *ids) {
      const auto planned = selection_.plan.find(id);
      const bool is_narrow = planned != selection_.plan.end() && planned->second == Width::kHalf;
      if (is_narrow) selection_.narrow_unbounded = id;
      selection_.unbounded_nodes += is_narrow ? 0 : 1;
    }
  }
}

/// Whether the plan that was found is worth more than the user's own graph.
bool FixPipeline::gains() const {
  constexpr double kNoise = 1.02;
  const bool shrinks =
      std::ranges::any_of(found_->plan, [](const auto& entry) { return !splits_for_tf32(entry.second); });
  // Where TF32 is off, the original is slower than the baseline too.
  const double original = selection_.numerics.tf32 ? 1 : search_->baseline().estimate(given_.model(), false).speedup;
  // A plan in 16 bits is smaller too, so a tie is enough.
  if (const auto& timing = selection_.timing)
    return timing->original / timing->plan >= original * (shrinks ? 1 / kNoise : kNoise);
  if (has_fitted_costs(request_.target.runtime())) return found_->speedup >= kNoise * original;
  return shrinks && found_->speedup >= (1 - kUnresolved) * original;
}

Prepared FixPipeline::prepare_original() {
  const bool changes_ports =
      !(request_.input_types.empty() && request_.output_types.empty() && request_.state_type.empty());
  return prepare(
      session_,
      {.target = request_.target,
       .precision = changes_ports && request_.precision == Precision::kBf16 ? Precision::kBf16 : Precision::kFp16,
       .repairs = false,
       .opset = request_.opset,
       .input_types = request_.input_types,
       .output_types = request_.output_types,
       .state_type = request_.state_type},
      false, {});
}

/// The user's own graph takes the place of the plan, unless it misses the tolerance, or a margin that the user has set,
/// and the plan does not.
void FixPipeline::fall_back_on_original() {
  Prepared original = prepare_original();
  const Model typed = original.retyper.apply({});
  Verdict verdict = judge(typed, "checking the original");
  const bool has_other = found_->verdict.passed();
  if (!has_other && !built_original_ && give_up_tf32(typed, verdict)) verdict = judge(typed, "checking the original");
  if (built_original_ && verdict.passed()) verdict = built_original_->verdict;
  if (has_other && !(margin_.given ? holds(verdict) : verdict.passed())) {
    selection_.original_error = verdict.error_over_limit();
    return;
  }
  search_.reset();
  held_out_.clear();
  prepared_.emplace(std::move(original));
  found_ = {{}, std::move(verdict)};
  selection_.is_original = true;
  selection_.rounding.reset();
  selection_.suspects.clear();
  selection_.timing.reset();
}

void FixPipeline::settle() {
  selection_.margin = search_->margin();
  selection_.trials += search_->trials();
  selection_.unreached_nodes = std::ranges::count_if(prepared_->retyper.narrowings(), [&](const auto& entry) {
    return !search_->sensitivities().nodes.contains(entry.first);
  });
  selection_.is_refused = !found_;
  if (!found_) return;
  if (found_->verdict.passed()) {
    const Model typed = prepared_->retyper.apply(found_->plan);
    if (runtime_ && found_->verdict.coverage.executor.elsewhere.empty())
      found_->verdict = judge(typed, "checking on the runtime");
    if (!best_built_) selection_.timing = time(typed);
  }
  if (prepared_->forced.empty() && !(found_->verdict.passed() && gains())) fall_back_on_original();
}

}  // namespace halfwise
