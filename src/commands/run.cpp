#include "commands/run.h"

#include <cmath>

#include "commands/overwrite_guard.h"

namespace halfwise {
namespace {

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

bool RunResult::passed() const {
  return !validates || std::ranges::all_of(outputs, [](const Output& output) { return output.non_finite == 0; });
}

RunResult run(const Options& options) {
  const std::filesystem::path& destination = options.save_outputs;
  RunnableModel runnable(options, SampleUse::kRun);
  const std::vector<Sample>& samples = runnable.session.samples();
  const OverwriteGuard guard(options);
  std::error_code missing;
  const bool to_folder =
      is_directory(destination, missing) || (samples.size() > 1 && !has_extension(destination, {".json"}));
  if (!destination.empty() && !to_folder) guard(destination);

  RunResult result{runnable.subject, runnable.coverage(), {}, destination, {}, {}, options.validate};
  std::vector<ArraySet> saved;
  for (const Sample& sample : samples) {
    runnable.session.monitor.step(fmt::format("sample {} of {}", saved.size() + 1, samples.size()));
    const std::vector<Tensor> outputs = run_sample(runnable.runner, sample);
    saved.push_back({sample.name, sample.name, {}});
    result.dumped.clear();
    for (size_t index = 0; index < outputs.size(); ++index) {
      const std::string& name = runnable.runner.model().graph.outputs[index].name;
      if (saved.size() == 1) result.outputs.push_back({name, outputs[index].dtype(), outputs[index].shape(), NAN, NAN});
      summarize(outputs[index], result.outputs[index]);
      if (!destination.empty()) saved.back().arrays.push_back({name, outputs[index]});
      if (options.dump_outputs) result.dumped.push_back({name, outputs[index]});
    }
  }
  result.notes = runnable.notes();
  if (!destination.empty()) save_array_sets(saved, destination, Side::kOutputs, guard);
  return result;
}

}  // namespace halfwise
