#include "commands/compare.h"

#include <cmath>

#include "base/files.h"
#include "base/text.h"
#include "graph/index.h"
#include "measure/reference.h"
#include "rewrite/retype.h"
#include "rewrite/widen.h"
#include "runtime/tuning.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

void summarize(const Tensor& tensor, RunResult::Output& summary) {
  for (const double value : tensor.to_doubles()) {
    if (!std::isfinite(value)) {
      ++summary.non_finite;
      continue;
    }
    summary.lowest = std::fmin(summary.lowest, value);
    summary.highest = std::fmax(summary.highest, value);
  }
}

}  // namespace

Model exposing(Model model, const std::vector<std::string>& tensors) {
  const Types types = infer_types(model);
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const std::string& tensor : tensors) ports.push_back({tensor, types.at(tensor)});
  model.graph = with_outputs(std::move(model.graph), ports);
  return model;
}

std::vector<std::string> tensors_matching(const Graph& graph, const std::vector<std::string>& patterns) {
  std::vector<std::string> found;
  for (const std::string& pattern : patterns) {
    const size_t before = found.size();
    for (const Node& node : graph.nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(found),
                           [&](const std::string& name) { return matches(pattern, name); });
    }
    if (found.size() > before) continue;
    throw InputError(
        "no node of the main graph writes a tensor that matches '{}'; use the name of a node's output, "
        "with * for any text",
        pattern);
  }
  return found;
}

Comparison compare(const JobOptions& options, const fs::path& other) {
  if (!other.empty() && ((options.precision && options.precision != Precision::kTf32) || !options.choices.empty())) {
    throw InputError("'{}' is run in its own types; leave out --precision, or leave out the second model",
                     other.string());
  }
  const Job job(options);
  // A verdict on a file holds for any runtime, so it has every rounding. An engine is judged as it runs.
  Numerics numerics = options.numerics();
  std::optional<Model> typed;
  if (is_engine_file(other)) {
    options.refuse_other_types_for_engine();
    EngineFile engine = load_engine(other);
    numerics = engine.numerics;
    numerics.exact = numerics.exact || options.exact;
    if (job.devices.gpu() != nullptr) adopt_tuning(engine, *job.devices.gpu());
    typed = std::move(engine.model);
  } else if (!other.empty()) {
    typed = load_runnable_model(other);
    protect_data(options, *typed);
  }
  Reference reference(job);
  reference.check_noise();
  const Precision precision = options.precision.value_or(Precision::kFp16);
  if (!typed) typed = in_precision(job, job.model, reference.model(), precision);
  const std::string subject = other.empty() ? plain(precision, options.choices) : other.string();
  return {subject, reference.judge(std::move(*typed), {subject, numerics})};
}

bool RunResult::passed() const {
  return !validates || std::ranges::all_of(outputs, [](const Output& output) { return output.non_finite == 0; });
}

RunResult run(const JobOptions& options, const fs::path& destination, const std::vector<std::string>& patterns,
              bool dumps) {
  if (!patterns.empty() && destination.empty())
    throw InputError("--save-tensors needs a place to save to; add --save-outputs PATH");
  Job job(options, Job::Needs::kSamples);
  std::error_code missing;
  const bool to_folder =
      fs::is_directory(destination, missing) || (job.samples.size() > 1 && !has_extension(destination, {".json"}));
  if (!destination.empty() && (!to_folder || fs::equivalent(destination, options.inputs, missing)))
    check_destination(options, destination);

  Execution execution(job, tensors_matching(job.model.graph, patterns));
  Runner& runner = execution.runner;
  RunResult result{execution.subject, job.coverage(job.samples, execution.numerics), {}, destination, {}};
  std::vector<ArraySet> saved;
  for (const Sample& sample : job.samples) {
    options.progress(fmt::format("sample {} of {}", saved.size() + 1, job.samples.size()));
    const std::vector<Tensor> outputs = run_sample(runner, sample);
    saved.push_back({sample.name, sample.name, {}});
    result.dumped.clear();
    for (size_t index = 0; index < outputs.size(); ++index) {
      const std::string& name = runner.model().graph.outputs[index].name;
      if (saved.size() == 1) result.outputs.push_back({name, outputs[index].dtype(), outputs[index].shape(), NAN, NAN});
      summarize(outputs[index], result.outputs[index]);
      if (!destination.empty()) saved.back().arrays.push_back({name, outputs[index]});
      if (dumps) result.dumped.push_back({name, outputs[index]});
    }
  }

  result.notes = execution.notes();
  if (!destination.empty())
    save_array_sets(saved, destination, Side::kOutputs,
                    [&](const fs::path& file) { check_destination(options, file); });
  return result;
}

}  // namespace halfwise
