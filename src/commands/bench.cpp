#include "commands/bench.h"

#include <numeric>

namespace halfwise {

double Timings::percentile(double percent) const {
  return seconds[static_cast<size_t>(percent / 100 * static_cast<double>(seconds.size() - 1))];
}

double Timings::mean() const {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size());
}

BenchResult bench(const Options& options) {
  constexpr double kSeconds = 1;
  const Clock::time_point start = Clock::now();
  Inference inference(options, SampleUse::kShapes);
  const Session& session = inference.session;
  GpuBackend* gpu = session.devices().gpu();
  if (gpu != nullptr && !inference.file.engine) gpu->set_tactic_policy({.autotune = true});
  const Sample& sample = session.samples()[0];
  session.monitor.step("preparing");
  run_sample(inference.runner, sample);

  BenchResult result;
  result.start_seconds = seconds_since(start);
  result.subject = inference.subject;
  result.coverage = inference.coverage();
  result.coverage.samples = 1;
  result.coverage.inputs = summarize_inputs(session.model().graph.inputs, {sample});
  result.on_stand_ins = options.inputs.empty() && options.data_loader_script.empty();
  session.monitor.step("timing");
  result.times = {inference.runner.time(sample.inputs, kSeconds)};
  if (gpu != nullptr) result.with_transfers = {inference.runner.time(sample.inputs, kSeconds / 4, true)};
  if (options.profile) result.kernels = inference.runner.profile(sample.inputs);
  result.notes = inference.notes();
  return result;
}

}  // namespace halfwise
