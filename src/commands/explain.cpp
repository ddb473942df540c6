#include "commands/explain.h"

#include "commands/overwrite_guard.h"
#include "diagnose/converter_faults.h"
#include "diagnose/evidence.h"
#include "diagnose/quantization_faults.h"
#include "diagnose/repro.h"
#include "graph/annotations.h"
#include "graph/onnx_file.h"
#include "rewrite/widen.h"
#include "samples/npz.h"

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

void write_repro(const Repro& repro, const Options& options, Explanation& result) {
  const std::filesystem::path& folder = options.repro;
  create_directories(folder);
  const OverwriteGuard guard(options);
  for (const char* name : {"model.onnx", "narrow.onnx", "inputs.npz"}) guard(folder / name);
  save_model(without_annotations(repro.model), folder / "model.onnx");
  save_model(without_annotations(repro.narrow), folder / "narrow.onnx");
  save_npz(repro.inputs, folder / "inputs.npz");
  result.repro = {folder, repro.model.graph.nodes.size()};
}

/// `converted` is whether another tool chose the types, and `is_own` whether the FP32 model is the session's.
void explain_planned(Session& session, PlannedModel& planned, bool converted, bool is_own, const Options& options,
                     Explanation& result) {
  const Format& format = format_of(planned.retyper.half());
  const Verdict verdict = session.evaluate(planned.model_with({}), planned.numerics, {planned.label});
  if (!result.observation) result.verdict = verdict;
  result.format = format.name;

  const Sensitivities sensitivities = is_own ? session.sensitivity(planned.retyper, planned.numerics)
                                             : measure_sensitivities(session, planned.retyper, planned.numerics);
  const std::optional<Finding> altered =
      converted && !verdict.passed() ? find_altered_weights(session, planned) : std::nullopt;
  if (!planned.plan.empty()) {
    result.weights = find_weight_risks(planned.retyper.model(), format);
    if (!altered) weigh_risks(result.weights, session, planned.retyper.model(), format, sensitivities);
    result.headroom = measure_headroom(session, planned, sensitivities);
  }
  result.diagnosis = diagnose(session, planned, verdict, sensitivities, result.weights);

  std::vector<Finding>& findings = result.diagnosis.findings;
  if (altered) {  // no repair of types could cure that, so what was left unexplained is this
    std::erase_if(findings, [](const Finding& finding) {
      return finding[0].kind == Kind::kUnexplained || finding[0].kind == Kind::kRounding;
    });
    findings.insert(findings.begin(), *altered);
    result.diagnosis.confirmation.reset();
  }
  const Sample& worst = session.samples()[verdict.worst_samples()[0]];
  if (!options.check.empty()) {
    write_repro(shrink(session, planned, UserCheck(options.check), worst), options, result);
  } else if (!options.repro.empty() && !findings.empty()) {
    write_repro(shrink(session, planned, findings[0][0], worst), options, result);
  }
  if (converted && verdict.passed()) {
    if (const auto islands = find_oversized_islands(session, planned, sensitivities, verdict))
      findings.push_back(*islands);
  }
}

/// Whether the pairs of `quantized` are all that there is to explain. If not, it loses them.
bool explain_pairs(Session& session, Model& quantized, const Model* original, const Options& options,
                   Explanation& result) {
  if (!options.repro.empty())
    throw InputError("--repro is for faults of 16 bits, and this run is quantized; leave it out");
  const std::vector<QdqPair> pairs = find_qdq_pairs(quantized, original);
  const Verdict verdict = session.evaluate(quantized, numerics_of(options), {result.subject});
  if (!result.observation) result.verdict = verdict;
  result.format = kFp16.name;
  result.is_quantized = true;
  result.diagnosis = diagnose_quantization(session, quantized, pairs, verdict, is_quantized(main_precision(options)));
  if (verdict.passed() || result.diagnosis.confirmation) return true;
  quantized = without_qdq_pairs(quantized, pairs);
  return false;
}

Explanation explain_as_loaded(const Session& shared, const Options& options, const std::optional<LoadedFile>& other) {
  PlainPrecision plain = plain_precision(options);
  const bool quantizes = is_quantized(plain.precision);
  const bool is_observed = !options.observed.empty() || !options.observed_inputs.empty();
  if (quantizes && is_observed)
    throw InputError(
        "a deployment's 8-bit scales are its own; name the quantized file that it runs as OTHER, and leave out "
        "--precision");
  Session session = for_precision(shared, plain.precision);
  Model deployed = other ? other->model : session.model();
  require_same_ports(session.model(), deployed);
  // A quantized model that comes alone is held against itself without its pairs.
  const bool is_lone = !other && options.precision.empty() && !plain.is_changed() && has_qdq_pairs(deployed);
  if (is_lone) session = session.dequantized();
  const bool converted = other || has_half_types(deployed) || is_lone;
  const std::string file = other ? other->name : name_of(options.model);
  if (converted && ((!options.precision.empty() && plain.precision != Precision::kTf32) || plain.is_changed()))
    throw InputError("'{}' is run in its own types; leave out --precision", file);
  session.judge().require_no_nan();
  session.check_noise();

  warn_of_faulty_kernels(session, deployed, options);
  Explanation result;
  if (quantizes) deployed = in_precision(session, plain);
  const bool has_qdq = quantizes || (has_qdq_pairs(deployed) && !has_qdq_pairs(session.model()));
  Numerics numerics = numerics_of(options);
  if (is_observed) {
    const Observation& observation = result.observation.emplace(
        explain_observed(session, deployed, options.observed, options.observed_inputs, numerics.styles));
    result.subject = options.observed.empty() ? "FP32 on the deployment's inputs" : "the deployment";
    result.verdict = observation.verdict;
    if (!observation.causes.empty()) result.diagnosis.findings = {observation.causes};
    if (!observation.precision && options.check.empty() && !(has_qdq && observation.causes.empty())) return result;
    plain.precision = observation.precision.value_or(plain.precision);
    numerics.tf32 = plain.precision == Precision::kTf32;
    numerics.half_sums = observation.half_sums;
  }

  if (has_qdq) {
    if (!is_observed) result.subject = quantizes ? plain.name() : file;
    if (explain_pairs(session, deployed, is_lone ? nullptr : &session.fp32_model(), options, result)) return result;
    PlannedModel rest = typed_planned(result.subject, deployed, session.fp32_model(), numerics);
    const Verdict whole = result.verdict;
    explain_planned(session, rest, true, false, options, result);
    result.verdict = whole;
    return result;
  }

  const bool as_typed = is_observed ? has_half_types(deployed) : converted;
  PlannedModel planned = as_typed
                             ? typed_planned(file, deployed, session.fp32_model(), numerics)
                             : plain_planned(deployed, other ? widen(deployed) : session.fp32_model(), plain, numerics);
  if (!is_observed) result.subject = planned.label;
  if (is_observed && !result.observation->precision) {
    const Sample& worst = session.samples()[result.verdict.worst_samples()[0]];
    write_repro(shrink(session, planned, UserCheck(options.check), worst), options, result);
    return result;
  }
  explain_planned(session, planned, as_typed, !as_typed && !other, options, result);
  if (is_observed && result.diagnosis.findings.empty()) {
    result.diagnosis.findings = {
        {cause_at(GraphIndex(session.model().graph), Kind::kRounding, result.verdict.worst().name)}};
    result.diagnosis.findings[0][0].evidence =
        "the emulated run only just passes, and the deployment, which sums in another order, just fails";
  }
  return result;
}

}  // namespace

Explanation explain(const Session& shared, const Options& options, const std::optional<LoadedFile>& other) {
  Explanation result = explain_as_loaded(shared, options, other);
  const std::vector<StaleType>& stale_types = (other ? other->adaptation : shared.adaptation()).stale_types;
  if (stale_types.empty() || result.observation) return result;
  const GraphIndex graph((other ? other->model : shared.model()).graph);
  Finding finding;
  for (const StaleType& stale : stale_types)
    finding.emplace_back(cause_at(graph, Kind::kStaleType, stale.tensor)).evidence = stale.finding;
  result.diagnosis.findings.insert(result.diagnosis.findings.begin(), finding);
  result.verdict.refusal = stale_types[0].finding;
  return result;
}

}  // namespace halfwise
