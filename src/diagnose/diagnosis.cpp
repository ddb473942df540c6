#include "diagnose/diagnosis.h"

#include <cmath>

#include "base/text.h"
#include "diagnose/evidence.h"
#include "diagnose/suspects.h"

namespace halfwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The norm of a verdict, or infinity if there is anything in it that a norm leaves out.
double size_of_error(const Verdict& verdict) {
  return std::isfinite(verdict.error_over_limit()) ? verdict.error_norm() : kInfinity;
}

/// Gathers the causes of each kind or, with `by_operator`, of each kind and operator.
std::vector<Finding> group(const std::vector<Cause>& causes, bool by_operator = false) {
  std::vector<Finding> findings;
  for (const Cause& cause : causes) {
    const auto same = std::ranges::find_if(findings, [&](const Finding& finding) {
      return finding[0].kind == cause.kind && (finding[0].op == cause.op || !by_operator);
    });
    Finding& finding = same != findings.end() ? *same : findings.emplace_back();
    const auto again = std::ranges::find(finding, cause.tensor, &Cause::tensor);  // as one mask spoils every layer
    if (again == finding.end()) {
      finding.push_back(cause);
    } else {
      again->widen.insert(cause.widen.begin(), cause.widen.end());
      again->share += cause.share;
    }
  }
  return findings;
}

KeptFp32 kept_by(const std::vector<Finding>& findings, const Finding* except = nullptr) {
  KeptFp32 kept;
  for (const Finding& finding : findings) {
    for (const Cause& cause : finding) {
      if (&finding != except) kept.insert(cause.widen.begin(), cause.widen.end());
    }
  }
  return kept;
}

/// Faults of range come first, since they make sensitivities meaningless; then flipped decisions; then lost digits.
class Investigation {
 public:
  Investigation(Session& session, PlannedModel& planned, const Verdict& verdict, const Measurements& measured)
      : session_(session), planned_(planned), measured_(measured), current_(verdict) {
    verdicts_.emplace(KeptFp32{}, verdict);
  }

  void run(Diagnosis& diagnosis) {
    convict_range_faults();
    diagnosis.kept_for_range = kept_ = kept_by(findings_);
    Confirmation confirmation;
    if (!current_.passed()) confirmation.replays_decisions = convict_flips();
    if (!current_.passed() && std::isfinite(current_.error_over_limit())) convict_roundings(confirmation);
    confirmation.error_over_limit = current_.error_over_limit();
    const bool as_predicted =
        current_.passed() || confirmation.measured_rest <= std::max(0.5, 2 * confirmation.predicted_rest);
    if (!findings_.empty()) diagnosis.confirmation = confirmation;
    if (!as_predicted) {
      Cause rest = cause_at(measured_.graph, Kind::kUnexplained, current_.worst().name);
      rest.evidence = fmt::format(
          "with every cause that was found repaired, the error is still {} times the limit; "
          "`halfwise fix` searches for a plan without needing a cause",
          number(current_.error_over_limit()));
      findings_.push_back({rest});
    }
    diagnosis.findings = std::move(findings_);
  }

 private:
  /// Stops early once the run fails with a norm of more than `enough`.
  Verdict experiment(const KeptFp32& kept, std::optional<double> enough = {}) {
    if (const auto known = verdicts_.find(kept); known != verdicts_.end()) return known->second;
    const std::string label = fmt::format("experiment {}", ++experiments_);
    Verdict verdict = session_.evaluate(planned_.model_with(kept), planned_.numerics,
                                        {label, enough ? 1 : kInfinity, enough.value_or(0)});
    if (verdict.coverage.samples == session_.samples().size()) verdicts_.emplace(kept, verdict);
    return verdict;
  }

  /// Repairs all suspects, and then leaves out one at a time. A suspect is guilty if that brings back more error than
  /// the ordinary rounding of its nodes accounts for.
  void convict_range_faults() {
    constexpr size_t kMostTriedAlone = 10;
    std::vector<Cause> causes;
    for (const Suspect& suspect : find_range_suspects(measured_)) causes.push_back(to_cause(measured_, suspect));
    const bool all_ordinary =
        size_of_error(current_) <= 1.3 * std::sqrt(measured_.ordinary_error({})) && measured_.tiny_weights.empty();
    if (causes.empty() || all_ordinary) return;

    std::vector<Finding> units = group(causes, true);
    size_t places = 0;
    for (const Finding& finding : units) places += finding.size();
    if (places <= kMostTriedAlone) {
      for (const Finding& finding : std::exchange(units, {})) {
        for (const Cause& cause : finding) units.push_back({cause});
      }
    }
    current_ = experiment(kept_by(units));
    std::vector<std::pair<double, Finding>> guilty;
    // Later suspects go first: where two repairs cure the same fault, the earlier place is the one that stays.
    for (auto unit = units.end(); unit != units.begin();) {
      --unit;
      const KeptFp32 others = kept_by(units, &*unit);
      const double ordinary = std::max(size_of_error(current_), std::sqrt(measured_.ordinary_error(others)));
      const Verdict without = experiment(others, 2 * ordinary);
      const bool unknown = !std::isfinite(current_.error_over_limit()) && others != kept_by(units);
      if (unknown || (!without.passed() && size_of_error(without) > 2 * ordinary)) {
        guilty.emplace(guilty.begin(), without.error_over_limit(), *unit);
      } else {
        current_ = experiment(others);
        unit = units.erase(unit);
      }
    }
    std::ranges::stable_sort(guilty, std::greater{}, &std::pair<double, Finding>::first);
    causes.clear();
    for (const auto& [error_over_limit, finding] : guilty) causes.insert(causes.end(), finding.begin(), finding.end());
    findings_ = group(causes);
  }

  /// The planned model as repaired so far, with the reference's decisions.
  ShadowRun replay_decisions() {
    const Plan plan = std::exchange(planned_.plan, planned_.plan_with(kept_));
    ShadowRun shadow = run_shadow(session_, planned_);
    planned_.plan = plan;
    return shadow;
  }

  bool convict_flips() {
    if (find_flips(measured_).empty()) return false;
    const ShadowRun shadow = kept_.empty() ? measured_.shadow : replay_decisions();
    const Measurements repaired(planned_, measured_.sensitivities, shadow);
    const std::vector<Suspect> flips = find_flips(repaired);
    if (flips.empty() || (!shadow.healed.passed() && size_of_error(current_) <= 2 * size_of_error(shadow.healed)))
      return false;
    std::vector<Cause> causes;
    for (const Suspect& flip : flips) {
      causes.push_back(to_cause(repaired, flip));
      causes.back().evidence += fmt::format("; with FP32's own results in their place, the error is {} times the limit",
                                            number(shadow.healed.error_over_limit()));
    }
    std::ranges::copy(group(causes), std::back_inserter(findings_));
    current_ = shadow.healed;
    return true;
  }

  /// Takes the most sensitive roundings until the rest are predicted to pass, or are a small part of the whole.
  void convict_roundings(Confirmation& confirmation) {
    constexpr double kSmallPart = 1e-4;
    const double total = error_with(kept_);
    if (total == 0) return;
    const double affordable = total * std::max(kSmallPart, std::pow(kAim / current_.error_over_limit(), 2));
    std::vector<Cause> causes;
    double left = total;
    for (Suspect& rounding : measured_.roundings(kept_)) {
      if (left <= affordable) break;
      left -= rounding.sensitivity;
      measured_.keep_wide(rounding.tensor, rounding.widen);
      std::erase_if(rounding.widen, [&](const std::string& id) {
        return !planned_.plan.contains(id) && !is_half(planned_.retyper.interface_type(id));
      });
      causes.push_back(to_cause(measured_, rounding));
      causes.back().share = rounding.sensitivity / total;
      causes.back().evidence += fmt::format("; it makes {} of the error", percent(causes.back().share));
    }
    std::vector<Finding> findings = group(causes);
    kept_.merge(kept_by(findings));
    std::ranges::copy(findings, std::back_inserter(findings_));

    const Numerics numerics = planned_.numerics;
    if (std::ranges::count(causes, Kind::kHiddenPrecision, &Cause::kind) > 0) {
      planned_.numerics.tf32 = false;  // it can only be turned off everywhere
      verdicts_.clear();
    }
    confirmation.predicted_rest = std::sqrt(error_with(kept_) / total);
    const double before = size_of_error(current_);
    current_ = confirmation.replays_decisions ? replay_decisions().healed : experiment(kept_);
    confirmation.measured_rest = size_of_error(current_) / before;
    planned_.numerics = numerics;
  }

  [[nodiscard]] double error_with(const KeptFp32& kept) const {
    double total = 0;
    for (const Suspect& rounding : measured_.roundings(kept)) total += rounding.sensitivity;
    return total;
  }

  Session& session_;
  PlannedModel& planned_;
  const Measurements& measured_;
  Verdict current_;  // with the findings so far repaired
  KeptFp32 kept_;
  std::vector<Finding> findings_;
  std::map<KeptFp32, Verdict> verdicts_;  // of whole runs
  int experiments_ = 0;
};

std::vector<NodeError> node_errors(const Measurements& measured) {
  std::map<std::string, double> by_place;
  for (const Suspect& rounding : measured.roundings({})) {
    const bool is_weight = measured.graph.weight(rounding.tensor) != nullptr;
    by_place[is_weight ? measured.graph.reads(rounding.tensor)[0].node->id() : rounding.tensor] += rounding.sensitivity;
  }
  std::vector<NodeError> errors;
  std::map<std::string, double> carried;  // the relative error of each tensor
  for (const Node* node : measured.graph.nodes()) {
    const auto work = measured.sensitivities.nodes.find(node->id());
    if (work == measured.sensitivities.nodes.end() || !measured.sensitivities.tensors.contains(node->id())) continue;
    double worst_input = std::ldexp(0.5, -measured.format.fraction_bits);
    for (const std::string& input : node->inputs) worst_input = std::max(worst_input, carried[input]);
    const Drift drift = measured.drift(node->id());
    const double weights =
        measured.planned.plan.contains(node->id()) ? std::min(work->second.weight_squares, drift.error_squares) : 0;
    const bool moves = !measured.shadow.tensors.contains(node->id());
    const double inherited =
        moves ? carried[measured.origin(node->id())] : drift.relative(drift.error_squares - weights);
    const bool overflows = measured.overflows(node->id()) && !moves;
    errors.push_back({node->id(), node->name, node->op,
                      overflows ? kInfinity : drift.relative(drift.rounding_squares + weights), inherited,
                      overflows ? kInfinity : std::sqrt(by_place[node->id()]), inherited / worst_input});
    for (const std::string& output : node->outputs)
      carried[output] = moves ? worst_input : drift.relative(drift.error_squares + drift.rounding_squares);
  }
  return errors;
}

}  // namespace

std::vector<NodeError> amplifiers(const Diagnosis& diagnosis) {
  constexpr double kLeastGain = 8;
  std::vector<NodeError> found;
  std::ranges::copy_if(diagnosis.nodes, std::back_inserter(found),
                       [](const NodeError& node) { return node.gain >= kLeastGain; });
  std::ranges::stable_sort(found, std::greater{}, &NodeError::gain);
  return found;
}

Diagnosis diagnose(Session& session, PlannedModel& planned, const Verdict& verdict, const Sensitivities& sensitivities,
                   std::vector<WeightRisk>& weights) {
  const ShadowRun shadow = run_shadow(session, planned);
  std::vector<std::string> tiny_weights;
  for (const WeightRisk& risk : weights) {
    if (risk.fails_alone && !risk.folded) tiny_weights.push_back(risk.name);
  }
  const Measurements measured(planned, sensitivities, shadow, tiny_weights);
  Diagnosis diagnosis;
  diagnosis.nodes = node_errors(measured);
  if (verdict.passed()) return diagnosis;

  Investigation(session, planned, verdict, measured).run(diagnosis);
  for (WeightRisk& risk : weights) {
    for (const Finding& finding : diagnosis.findings) {
      const bool guilty =
          finding[0].kind != Kind::kRounding && std::ranges::count(finding, risk.name, &Cause::tensor) > 0;
      risk.matters = risk.matters || (guilty && !risk.folded);
    }
  }
  if (!diagnosis.kept_for_range.empty() || !std::isfinite(verdict.error_over_limit())) {
    const Sample& worst = session.samples()[verdict.worst_samples()[0]];
    diagnosis.first_signs = find_first_signs(session, planned, worst, diagnosis.kept_for_range);
  }
  return diagnosis;
}

}  // namespace halfwise
