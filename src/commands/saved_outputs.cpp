// Verdicts in which saved outputs are the reference.
#include "base/text.h"
#include "commands/compare.h"
#include "measure/reference.h"
#include "samples/json_arrays.h"

namespace halfwise {
namespace {

/// Arrays are matched by name, except that a lone .npy has none.
Verdict judge_sets(const JobOptions& options, std::vector<ArraySet> wanted, const std::vector<ArraySet>& given) {
  if (wanted.size() != given.size()) {
    throw InputError("'{}' has {}, and '{}' has {}; run both on the same inputs", wanted[0].source,
                     counted(std::ssize(wanted), "run"), given[0].source, given.size());
  }
  const auto partner = [&](size_t run, const std::string& name) -> const Tensor* {
    const std::vector<NamedTensor>& arrays = given[run].arrays;
    const auto found = std::ranges::find(arrays, name, &NamedTensor::name);
    if (found != arrays.end()) return &found->tensor;
    return arrays.size() == 1 && (name == "arr_0" || (arrays[0].name == "arr_0" && wanted[run].arrays.size() == 1))
               ? &arrays[0].tensor
               : nullptr;
  };
  std::vector<NamedTensor> shared;
  for (const NamedTensor& array : wanted[0].arrays) {
    if (partner(0, array.name) != nullptr) {
      shared.push_back(array);
    } else {
      options.warn(fmt::format("only '{}' has '{}', so that is not compared", wanted[0].source, array.name));
    }
  }
  if (shared.empty())
    throw InputError("'{}' and '{}' have no output of the same name; save each array under its output's name",
                     wanted[0].source, given[0].source);
  Outputs outputs(given.size());
  for (size_t run = 0; run < given.size(); ++run) {
    for (const NamedTensor& array : shared) {
      const Tensor* tensor = partner(run, array.name);
      if (tensor == nullptr)
        throw InputError("a run in '{}' lacks '{}'; save the same outputs for each", given[run].source, array.name);
      outputs[run].push_back(*tensor);
    }
  }
  wanted[0].arrays = shared;
  const Job job(options, wanted);
  return Reference(job).judge(outputs);
}

}  // namespace

Comparison compare_saved(const JobOptions& options, const std::filesystem::path& other) {
  Comparison result;
  std::string reference = options.model.string();
  if (!other.empty()) {
    result = {other.string(), judge_sets(options, load_array_sets(options.model, Side::kOutputs),
                                         load_array_sets(other, Side::kOutputs))};
  } else {
    const std::vector<JsonRun> runs =
        has_extension(options.model, {".json"}) ? load_json_runs(options.model) : std::vector<JsonRun>();
    if (runs.size() < 2)
      throw InputError(
          "'{}' is not a model, and does not hold the outputs of two runners; give a model, or a second file of "
          "outputs",
          reference);
    result = {runs[0].runner, judge_sets(options, runs.back().sets, runs[0].sets)};
    reference = runs.back().runner;
  }
  result.has_shares = false;
  result.verdict.coverage.elsewhere = fmt::format("as they were saved, against {}; no model was run", reference);
  return result;
}

Comparison compare_with_saved(const JobOptions& options, const std::filesystem::path& reference) {
  Job job(options, Job::Needs::kSamples);
  const Recording recording = load_recording(reference, job.samples);
  Execution execution(job);
  std::vector<ArraySet> wanted;
  std::vector<ArraySet> given;
  for (const Sample& sample : job.samples) {
    options.progress(fmt::format("sample {} of {}", given.size() + 1, job.samples.size()));
    ArraySet& saved = wanted.emplace_back(ArraySet{sample.name, reference.string(), {}});
    for (const auto& [name, tensor] : recording[given.size()]) saved.arrays.push_back({name, tensor});
    ArraySet& own = given.emplace_back(ArraySet{sample.name, options.model.string(), {}});
    for (const Tensor& output : run_sample(execution.runner, sample))
      own.arrays.push_back({job.model.graph.outputs[own.arrays.size()].name, output});
  }
  Comparison result{fmt::format("{}, against {},", execution.subject, reference.string()),
                    judge_sets(options, wanted, given), false};
  const Coverage of_saved = std::exchange(result.verdict.coverage, job.coverage(job.samples, execution.numerics));
  result.verdict.coverage.cautions = of_saved.cautions;
  result.verdict.coverage.is_blank = of_saved.is_blank;
  return result;
}

}  // namespace halfwise
