// Verdicts in which saved outputs are the reference.
#include "base/text.h"
#include "commands/compare.h"
#include "commands/runnable_model.h"
#include "samples/json_arrays.h"

namespace halfwise {
namespace {

std::vector<std::string> names_in(const std::vector<NamedTensor>& arrays) {
  std::vector<std::string> names;
  std::ranges::transform(arrays, std::back_inserter(names), &NamedTensor::name);
  return names;
}

/// Arrays are matched by name, except that a lone .npy has none.
Verdict judge_sets(const Options& options, const std::vector<ArraySet>& wanted, const std::vector<ArraySet>& given) {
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
      monitor_of(options).warn(
          fmt::format("only '{}' has '{}', so that is not compared", wanted[0].source, array.name));
    }
  }
  if (shared.empty())
    throw NotChecked(fmt::format("'{}' and '{}' have no output of the same name", wanted[0].source, given[0].source),
                     "save each array under its output's name");
  Outputs outputs(given.size());
  for (size_t run = 0; run < given.size(); ++run) {
    for (const NamedTensor& array : shared) {
      const Tensor* tensor = partner(run, array.name);
      if (tensor == nullptr)
        throw InputError("a run in '{}' lacks '{}'; save the same outputs for each", given[run].source, array.name);
      outputs[run].push_back(*tensor);
    }
  }
  std::vector<Port> ports;
  ports.reserve(shared.size());
  for (const auto& [name, tensor] : shared) ports.push_back({name, tensor.dtype()});
  std::vector<Sample> runs;
  runs.reserve(wanted.size());
  std::vector<std::string> names;
  Outputs reference;
  for (const ArraySet& set : wanted) {
    runs.push_back({names.emplace_back(set.name), reference.emplace_back(bind_inputs(set.arrays, ports, set.source))});
  }
  const Data& labels = options.criteria.labels;
  const Judge judge(options.criteria, ports, names, std::move(reference),
                    labels.empty() ? Recording() : load_recording(labels, runs));
  Verdict verdict = judge.verdict({runs.size(), summarize_inputs(ports, runs), {"cpu", "the CPU"}}, std::move(outputs));
  std::optional<NotChecked>& gap = verdict.coverage.not_checked;
  for (size_t run = 0; run < given.size() && !gap; ++run) {
    std::vector<NamedTensor> only_wanted = wanted[run].arrays;
    std::vector<NamedTensor> only_given = given[run].arrays;
    for (const Port& port : ports) {
      std::erase_if(only_wanted, [&](const NamedTensor& array) { return array.name == port.name; });
      std::erase_if(only_given,
                    [&](const NamedTensor& array) { return array.name == port.name || given[run].arrays.size() == 1; });
    }
    if (run == 0 && !only_given.empty()) {
      monitor_of(options).warn(fmt::format("only '{}' has '{}'{}, so that is not compared", given[0].source,
                                           only_given[0].name, only_given.size() > 1 ? " and more" : ""));
    }
    gap = passed_over(only_wanted, names_in(only_given), wanted[run].source);
    if (!gap) gap = passed_over(only_given, {}, given[run].source);
  }
  return verdict;
}

}  // namespace

Comparison compare_saved(const Options& options) {
  const std::filesystem::path& first = options.model.path;
  const std::filesystem::path& other = options.other.path;
  Comparison result;
  std::string reference = first.string();
  if (!other.empty()) {
    result = {other.string(),
              judge_sets(options, load_array_sets(first, Side::kOutputs), load_array_sets(other, Side::kOutputs))};
  } else {
    const std::vector<JsonRun> runs = has_extension(first, {".json"}) ? load_json_runs(first) : std::vector<JsonRun>();
    if (runs.size() < 2)
      throw InputError(
          "'{}' is not a model, and does not hold the outputs of two runners; give a model, or a second file of "
          "outputs",
          reference);
    result = {runs[0].runner, judge_sets(options, runs.back().sets, runs[0].sets)};
    reference = runs.back().runner;
  }
  result.has_shares = false;
  result.verdict.coverage.executor.elsewhere =
      fmt::format("as they were saved, against {}; no model was run", reference);
  return result;
}

Comparison compare_with_saved(const Options& options) {
  RunnableModel runnable(options, SampleUse::kRun);
  const Session& session = runnable.session;
  const std::string reference = options.load_outputs.name();
  const Recording recording = load_recording(options.load_outputs, session.samples());
  std::vector<ArraySet> wanted;
  std::vector<ArraySet> given;
  for (const Sample& sample : session.samples()) {
    session.monitor.step(fmt::format("sample {} of {}", given.size() + 1, session.samples().size()));
    ArraySet& saved = wanted.emplace_back(ArraySet{sample.name, reference, {}});
    for (const auto& [name, tensor] : recording[given.size()]) saved.arrays.push_back({name, tensor});
    ArraySet& own = given.emplace_back(ArraySet{sample.name, runnable.file.name, {}});
    for (const Tensor& output : run_sample(runnable.runner, sample))
      own.arrays.push_back({session.model().graph.outputs[own.arrays.size()].name, output});
  }
  Comparison result{fmt::format("{}, against {},", runnable.subject, reference), judge_sets(options, wanted, given),
                    false};
  const Coverage of_saved = std::exchange(result.verdict.coverage, runnable.coverage());
  result.verdict.coverage.cautions = of_saved.cautions;
  result.verdict.coverage.not_checked = of_saved.not_checked;
  return result;
}

}  // namespace halfwise
