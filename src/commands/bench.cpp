#include "commands/bench.h"

#include <chrono>
#include <numeric>

#include "measure/reference.h"

namespace halfwise {

double Timings::percentile(double percent) const {
  return seconds[static_cast<size_t>(percent / 100 * static_cast<double>(seconds.size() - 1))];
}

double Timings::mean() const {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size());
}

BenchResult bench(const JobOptions& options, bool profile) {
  constexpr double kSeconds = 1;
  const auto start = std::chrono::steady_clock::now();
  Job job(options, Job::Needs::kShapes);
  GpuBackend* gpu = job.devices.gpu();
  Execution execution(job);
  if (gpu != nullptr && !job.engine) gpu->set_tactic_policy({.autotune = true});
  const Sample& sample = job.samples[0];
  options.progress("preparing");
  run_sample(execution.runner, sample);

  BenchResult result;
  result.start_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result.subject = execution.subject;
  result.coverage = job.coverage({sample}, execution.numerics);
  result.on_stand_ins = options.inputs.empty();
  options.progress("timing");
  result.times = {execution.runner.time(sample.inputs, kSeconds)};
  if (gpu != nullptr) result.with_transfers = {execution.runner.time(sample.inputs, kSeconds / 4, true)};
  if (profile) result.kernels = execution.runner.profile(sample.inputs);
  result.notes = execution.notes();
  return result;
}

}  // namespace halfwise
