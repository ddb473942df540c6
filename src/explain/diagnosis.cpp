#include "explain/diagnosis.h"

#include <cmath>
#include <map>

#include "explain/evidence.h"
#include "explain/suspects.h"
#include "tensor/words.h"

namespace halfwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The spread of a verdict, or infinity if there is anything in it that a spread leaves out.
double size_of_error(const Verdict& verdict) { return std::isfinite(verdict.excess()) ? verdict.spread() : kInfinity; }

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

Repair repair_of(const std::vector<Finding>& findings, const Finding* except = nullptr) {
  Repair repair;
  for (const Finding& finding : findings) {
    for (const Cause& cause : finding) {
      if (&finding != except) repair.insert(cause.widen.begin(), cause.widen.end());
    }
  }
  return repair;
}

/// Faults of range come first, since they make prices meaningless; then flipped decisions; then lost digits.
class Investigation {
 public:
  Investigation(Reference& reference, Subject& subject, const Verdict& verdict, const Scene& scene)
      : reference_(reference), subject_(subject), scene_(scene), current_(verdict) {
    verdicts_.emplace(Repair{}, verdict);
  }

  void run(Diagnosis& diagnosis) {
    convict_range_faults();
    diagnosis.range_repair = repair_ = repair_of(findings_);
    Confirmation confirmation;
    if (!current_.passed()) confirmation.replays_decisions = convict_flips();
    if (!current_.passed() && std::isfinite(current_.excess())) convict_roundings(confirmation);
    confirmation.excess = current_.excess();
    const bool as_predicted =
        current_.passed() || confirmation.measured_rest <= std::max(0.5, 2 * confirmation.predicted_rest);
    if (!findings_.empty()) diagnosis.confirmation = confirmation;
    if (!as_predicted) {
      Cause rest = cause_at(scene_.graph, Kind::kUnexplained, current_.worst().name);
      rest.evidence = fmt::format(
          "with every cause that was found repaired, the error is still {} times the limit; "
          "`halfwise fix` searches for a plan without needing a cause",
          number(current_.excess()));
      findings_.push_back({rest});
    }
    diagnosis.findings = std::move(findings_);
  }

 private:
  /// Stops early once the run fails with a spread of more than `enough`.
  Verdict experiment(const Repair& repair, std::optional<double> enough = {}) {
    if (const auto known = verdicts_.find(repair); known != verdicts_.end()) return known->second;
    const std::string label = fmt::format("experiment {}", ++experiments_);
    Verdict verdict = reference_.judge(subject_.model_with(repair),
                                       {label, subject_.numerics, enough ? 1 : kInfinity, enough.value_or(0)});
    if (verdict.coverage.samples == reference_.samples().size()) verdicts_.emplace(repair, verdict);
    return verdict;
  }

  /// Repairs all suspects, and then leaves out one at a time. A suspect is guilty if that brings back more error than
  /// the ordinary rounding of its nodes accounts for.
  void convict_range_faults() {
    constexpr size_t kMostTriedAlone = 10;
    std::vector<Cause> causes;
    for (const Suspect& suspect : find_range_suspects(scene_)) causes.push_back(to_cause(scene_, suspect));
    const bool all_ordinary =
        size_of_error(current_) <= 1.3 * std::sqrt(scene_.ordinary_price({})) && scene_.tiny_weights.empty();
    if (causes.empty() || all_ordinary) return;

    std::vector<Finding> units = group(causes, true);
    size_t places = 0;
    for (const Finding& finding : units) places += finding.size();
    if (places <= kMostTriedAlone) {
      for (const Finding& finding : std::exchange(units, {})) {
        for (const Cause& cause : finding) units.push_back({cause});
      }
    }
    current_ = experiment(repair_of(units));
    std::vector<std::pair<double, Finding>> guilty;
    // Later suspects go first: where two repairs cure the same fault, the earlier place is the one that stays.
    for (auto unit = units.end(); unit != units.begin();) {
      --unit;
      const Repair others = repair_of(units, &*unit);
      const double ordinary = std::max(size_of_error(current_), std::sqrt(scene_.ordinary_price(others)));
      const Verdict without = experiment(others, 2 * ordinary);
      const bool unknown = !std::isfinite(current_.excess()) && others != repair_of(units);
      if (unknown || (!without.passed() && size_of_error(without) > 2 * ordinary)) {
        guilty.emplace(guilty.begin(), without.excess(), *unit);
      } else {
        current_ = experiment(others);
        unit = units.erase(unit);
      }
    }
    std::ranges::stable_sort(guilty, std::greater{}, &std::pair<double, Finding>::first);
    causes.clear();
    for (const auto& [excess, finding] : guilty) causes.insert(causes.end(), finding.begin(), finding.end());
    findings_ = group(causes);
  }

  /// The subject as repaired so far, with the reference's decisions.
  Twin replay_decisions() {
    const Plan plan = std::exchange(subject_.plan, subject_.plan_with(repair_));
    Twin twin = run_twin(reference_, subject_);
    subject_.plan = plan;
    return twin;
  }

  bool convict_flips() {
    if (find_flips(scene_).empty()) return false;
    const Twin twin = repair_.empty() ? scene_.twin : replay_decisions();
    const Scene repaired(subject_, scene_.profile, twin);
    const std::vector<Suspect> flips = find_flips(repaired);
    if (flips.empty() || (!twin.healed.passed() && size_of_error(current_) <= 2 * size_of_error(twin.healed)))
      return false;
    std::vector<Cause> causes;
    for (const Suspect& flip : flips) {
      causes.push_back(to_cause(repaired, flip));
      causes.back().evidence += fmt::format("; with FP32's own results in their place, the error is {} times the limit",
                                            number(twin.healed.excess()));
    }
    std::ranges::copy(group(causes), std::back_inserter(findings_));
    current_ = twin.healed;
    return true;
  }

  /// Takes the dearest roundings until the rest are predicted to pass, or are a small part of the whole.
  void convict_roundings(Confirmation& confirmation) {
    constexpr double kSmallPart = 1e-4;
    const double total = price_with(repair_);
    if (total == 0) return;
    const double affordable = total * std::max(kSmallPart, std::pow(kAim / current_.excess(), 2));
    std::vector<Cause> causes;
    double left = total;
    for (Suspect& rounding : scene_.roundings(repair_)) {
      if (left <= affordable) break;
      left -= rounding.price;
      scene_.keep_wide(rounding.tensor, rounding.widen);
      std::erase_if(rounding.widen, [&](const std::string& id) {
        return !subject_.plan.contains(id) && !is_half(subject_.retyper.interface_type(id));
      });
      causes.push_back(to_cause(scene_, rounding));
      causes.back().share = rounding.price / total;
      causes.back().evidence += fmt::format("; it makes {} of the error", percent(causes.back().share));
    }
    std::vector<Finding> findings = group(causes);
    repair_.merge(repair_of(findings));
    std::ranges::copy(findings, std::back_inserter(findings_));

    const Numerics numerics = subject_.numerics;
    if (std::ranges::count(causes, Kind::kHiddenPrecision, &Cause::kind) > 0) {
      subject_.numerics.tf32 = false;  // it can only be turned off everywhere
      verdicts_.clear();
    }
    confirmation.predicted_rest = std::sqrt(price_with(repair_) / total);
    const double before = size_of_error(current_);
    current_ = confirmation.replays_decisions ? replay_decisions().healed : experiment(repair_);
    confirmation.measured_rest = size_of_error(current_) / before;
    subject_.numerics = numerics;
  }

  [[nodiscard]] double price_with(const Repair& repair) const {
    double total = 0;
    for (const Suspect& rounding : scene_.roundings(repair)) total += rounding.price;
    return total;
  }

  Reference& reference_;
  Subject& subject_;
  const Scene& scene_;
  Verdict current_;  // with the findings so far repaired
  Repair repair_;
  std::vector<Finding> findings_;
  std::map<Repair, Verdict> verdicts_;  // of whole runs
  int experiments_ = 0;
};

std::vector<NodeError> node_errors(const Scene& scene) {
  std::map<std::string, double> prices;
  for (const Suspect& rounding : scene.roundings({})) {
    const bool is_weight = scene.graph.weight(rounding.tensor) != nullptr;
    prices[is_weight ? scene.graph.reads(rounding.tensor)[0].node->id() : rounding.tensor] += rounding.price;
  }
  std::vector<NodeError> errors;
  std::map<std::string, double> carried;  // the relative error of each tensor
  for (const Node* node : scene.graph.nodes()) {
    const auto work = scene.profile.nodes.find(node->id());
    if (work == scene.profile.nodes.end() || !scene.profile.tensors.contains(node->id())) continue;
    double worst_input = std::ldexp(0.5, -scene.format.fraction_bits);
    for (const std::string& input : node->inputs) worst_input = std::max(worst_input, carried[input]);
    const Drift drift = scene.drift(node->id());
    const double weights =
        scene.subject.plan.contains(node->id()) ? std::min(work->second.weight_squares, drift.error_squares) : 0;
    const bool moves = !scene.twin.tensors.contains(node->id());
    const double inherited = moves ? carried[scene.origin(node->id())] : drift.relative(drift.error_squares - weights);
    const bool overflows = scene.overflows(node->id()) && !moves;
    errors.push_back({node->id(), node->name, node->op,
                      overflows ? kInfinity : drift.relative(drift.rounding_squares + weights), inherited,
                      overflows ? kInfinity : std::sqrt(prices[node->id()]), inherited / worst_input});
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

Diagnosis diagnose(Reference& reference, Subject& subject, const Verdict& verdict, const Profile& profile,
                   std::vector<WeightRisk>& weights) {
  const Twin twin = run_twin(reference, subject);
  std::vector<std::string> tiny_weights;
  for (const WeightRisk& risk : weights) {
    if (risk.fails_alone && !risk.folded) tiny_weights.push_back(risk.name);
  }
  const Scene scene(subject, profile, twin, tiny_weights);
  Diagnosis diagnosis;
  diagnosis.nodes = node_errors(scene);
  if (verdict.passed()) return diagnosis;

  Investigation(reference, subject, verdict, scene).run(diagnosis);
  for (WeightRisk& risk : weights) {
    for (const Finding& finding : diagnosis.findings) {
      const bool guilty =
          finding[0].kind != Kind::kRounding && std::ranges::count(finding, risk.name, &Cause::tensor) > 0;
      risk.matters = risk.matters || (guilty && !risk.folded);
    }
  }
  if (!diagnosis.range_repair.empty() || !std::isfinite(verdict.excess())) {
    const Sample& worst = reference.samples()[verdict.worst_samples()[0]];
    diagnosis.first_signs = find_first_signs(reference, subject, worst, diagnosis.range_repair);
  }
  return diagnosis;
}

}  // namespace halfwise
