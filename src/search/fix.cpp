#include "search/fix.h"

#include "compare/compare.h"
#include "explain/diagnosis.h"
#include "graph/onnx_file.h"
#include "search/search.h"

namespace halfwise {

FixResult fix(const JobOptions& options, const std::filesystem::path& path) {
  const Precision precision = options.precision.value_or(Precision::kFp16);
  if (precision == Precision::kTf32) {
    throw InputError(
        "TF32 is a setting of the runtime, not a type that a file can have; use `halfwise compare "
        "--precision tf32` to test it, or fix for fp16 or bf16");
  }
  check_destination(options, path);
  const Job job(options);
  Reference reference(job);
  reference.require_no_nan();
  Subject subject = plain_subject(job.model, reference.model(), precision, options.half_sums);
  Retyper& retyper = subject.retyper;
  const Profile profile = measure_profile(reference, retyper, Focus(reference), subject.numerics);
  Diagnosis diagnosis;
  if (const Verdict plain = reference.judge(subject.model_with({}), {subject.label, subject.numerics});
      !plain.passed()) {
    std::vector<WeightRisk> weights = find_weight_risks(retyper.model(), format_of(retyper.half()));
    std::erase_if(weights, [](const WeightRisk& risk) { return risk.folded; });
    weigh_risks(weights, reference, retyper.model(), format_of(retyper.half()), profile);
    diagnosis = diagnose(reference, subject, plain, profile, weights);
  }
  const SearchLimits limits{.keep_wide = diagnosis.range_repair, .numerics = subject.numerics};
  const Found found = search_plan(reference, retyper, profile, limits);

  const Model mixed = retyper.apply(found.plan);
  FixResult result{precision, reference.judge(mixed, {"checking the result", subject.numerics}), path,
                   retyper.narrowings().size(), found.plan.size()};
  result.findings = std::move(diagnosis.findings);
  result.trials = found.trials;
  result.aim = limits.aim;
  result.estimated_speedup = found.estimated_speedup;
  for (const auto& [id, narrowing] : retyper.narrowings()) result.unreached_nodes += profile.nodes.contains(id) ? 0 : 1;
  for_each_node(mixed.graph, [&](const Node& node) { result.casts += node.is("Cast") ? 1 : 0; });
  if (result.verdict.passed()) save_model(mixed, path);
  return result;
}

}  // namespace halfwise
