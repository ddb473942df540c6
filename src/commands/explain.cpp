#include "commands/explain.h"

#include "diagnose/converter_faults.h"
#include "diagnose/evidence.h"
#include "diagnose/quantization_faults.h"
#include "measure/plain_precision.h"
#include "rewrite/widen.h"

namespace halfwise {
namespace {

void require_same_ports(const Model& model, const Model& other) {
  const auto same = [](const std::vector<Port>& left, const std::vector<Port>& right) {
    return std::ranges::equal(left, right, {}, &Port::name, &Port::name);
  };
  if (same(model.graph.inputs, other.graph.inputs) && same(model.graph.outputs, other.graph.outputs)) return;
  throw InputError(
      "the two models do not have the same inputs and outputs in the same order; explain needs that, and compare does "
      "not");
}

void explain_subject(Reference& reference, PlannedModel& subject, bool converted, const ExplainOptions& paths,
                     Explanation& result) {
  const Format& format = format_of(subject.retyper.half());
  const Verdict verdict = reference.judge(subject.model_with({}), {subject.label, subject.numerics});
  if (!result.observation) result.verdict = verdict;
  result.format = format.name;
  const Sensitivities sensitivities = measure_sensitivities(reference, subject.retyper, subject.numerics);
  const std::optional<Finding> altered =
      converted && !verdict.passed() ? find_altered_weights(reference, subject) : std::nullopt;
  if (!subject.plan.empty()) {
    result.weights = find_weight_risks(subject.retyper.model(), format);
    if (!altered) weigh_risks(result.weights, reference, subject.retyper.model(), format, sensitivities);
    result.headroom = measure_headroom(reference, subject, sensitivities);
  }
  result.diagnosis = diagnose(reference, subject, verdict, sensitivities, result.weights);

  std::vector<Finding>& findings = result.diagnosis.findings;
  if (altered) {  // no repair of types could cure that, so what was left unexplained is this
    std::erase_if(findings, [](const Finding& finding) {
      return finding[0].kind == Kind::kUnexplained || finding[0].kind == Kind::kRounding;
    });
    findings.insert(findings.begin(), *altered);
    result.diagnosis.confirmation.reset();
  }
  const Sample& worst = reference.samples()[verdict.worst_samples()[0]];
  if (!paths.check.empty()) {
    result.repro = write_repro(reference, subject, UserCheck(paths.check), worst, paths.repro);
  } else if (!paths.repro.empty() && !findings.empty()) {
    result.repro = write_repro(reference, subject, findings[0][0], worst, paths.repro);
  }
  if (converted && verdict.passed()) {
    if (const auto islands = find_oversized_islands(reference, subject, sensitivities, verdict))
      findings.push_back(*islands);
  }
}

/// Whether the pairs of `quantized` are all that there is to explain. If not, it loses them.
bool explain_pairs(Reference& reference, Model& quantized, const Model* original, const ExplainOptions& paths,
                   Explanation& result) {
  const JobOptions& options = reference.job().options;
  if (!paths.repro.empty())
    throw InputError("--repro is for faults of 16 bits, and this run is quantized; leave it out");
  const std::vector<QdqPair> pairs = find_qdq_pairs(quantized, original);
  const Verdict verdict = reference.judge(quantized, {result.subject, options.numerics()});
  if (!result.observation) result.verdict = verdict;
  result.format = kFp16.name;
  result.is_quantized = true;
  result.diagnosis = diagnose_quantization(reference, quantized, pairs, verdict, is_quantized(options.precision));
  if (verdict.passed() || result.diagnosis.confirmation) return true;
  quantized = without_qdq_pairs(quantized, pairs);
  return false;
}

}  // namespace

Explanation explain(const JobOptions& options, const ExplainOptions& paths) {
  if (is_quantized(options.precision) && !(paths.observed.empty() && paths.observed_inputs.empty()))
    throw InputError(
        "a deployment's 8-bit scales are its own; name the quantized file that it runs as OTHER, and leave out "
        "--precision");
  Job job(options);
  Model deployed = paths.other.empty() ? job.model : load_runnable_model(paths.other);
  require_same_ports(job.model, deployed);
  // A quantized model that comes alone is held against itself without its pairs.
  protect_data(options, deployed);
  const bool is_lone = paths.other.empty() && !options.precision && options.choices.empty() && has_qdq_pairs(deployed);
  if (is_lone) job.model = without_qdq_pairs(deployed, find_qdq_pairs(deployed, nullptr));
  const bool converted = !paths.other.empty() || has_half_types(deployed) || is_lone;
  const std::string file = (paths.other.empty() ? options.model : paths.other).string();
  if (converted && ((options.precision && options.precision != Precision::kTf32) || !options.choices.empty()))
    throw InputError("'{}' is run in its own types; leave out --precision", file);
  Reference reference(job);
  reference.require_no_nan();
  reference.check_noise();

  Explanation result;
  if (is_quantized(options.precision)) deployed = in_precision(job, job.model, reference.model(), *options.precision);
  const bool has_qdq = is_quantized(options.precision) || (has_qdq_pairs(deployed) && !has_qdq_pairs(job.model));
  JobOptions arithmetic = options;
  if (!paths.observed.empty() || !paths.observed_inputs.empty()) {
    const Observation& observation =
        result.observation.emplace(explain_observed(reference, deployed, paths.observed, paths.observed_inputs));
    result.subject = paths.observed.empty() ? "FP32 on the deployment's inputs" : "the deployment";
    result.verdict = observation.verdict;
    if (!observation.causes.empty()) result.diagnosis.findings = {observation.causes};
    if (!observation.precision && paths.check.empty() && !(has_qdq && observation.causes.empty())) return result;
    if (observation.precision) arithmetic.precision = observation.precision;
    arithmetic.half_sums = observation.half_sums;
  }
  if (has_qdq) {
    if (!result.observation)
      result.subject = is_quantized(options.precision) ? plain(*options.precision, options.choices) : file;
    if (explain_pairs(reference, deployed, is_lone ? nullptr : &reference.model(), paths, result)) return result;
    PlannedModel rest = typed_planned(result.subject, deployed, reference.model(), arithmetic.numerics());
    const Verdict whole = result.verdict;
    explain_subject(reference, rest, true, paths, result);
    result.verdict = whole;
    return result;
  }
  const bool as_typed = result.observation ? has_half_types(deployed) : converted;
  PlannedModel subject =
      as_typed ? typed_planned(file, deployed, reference.model(), arithmetic.numerics())
               : plain_planned(deployed, paths.other.empty() ? reference.model() : widen(deployed),
                               arithmetic.precision.value_or(Precision::kFp16), arithmetic.half_sums, options.choices);
  if (!result.observation) result.subject = subject.label;
  if (result.observation && !result.observation->precision) {
    result.repro = write_repro(reference, subject, UserCheck(paths.check),
                               reference.samples()[result.verdict.worst_samples()[0]], paths.repro);
    return result;
  }
  explain_subject(reference, subject, as_typed, paths, result);
  if (result.observation && result.diagnosis.findings.empty()) {
    result.diagnosis.findings = {{cause_at(GraphIndex(job.model.graph), Kind::kRounding, result.verdict.worst().name)}};
    result.diagnosis.findings[0][0].evidence =
        "the emulated run only just passes, and the deployment, which sums in another order, just fails";
  }
  return result;
}

}  // namespace halfwise
