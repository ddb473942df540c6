#include "compare/bench.h"

#include <numeric>

#include "compare/compare.h"
#include "rewrite/widen.h"
#include "runtime/runner.h"

namespace halfwise {

double BenchResult::percentile(double percent) const {
  return seconds[static_cast<size_t>(percent / 100 * static_cast<double>(seconds.size() - 1))];
}

double BenchResult::mean() const {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size());
}

BenchResult bench(const JobOptions& options) {
  constexpr double kSeconds = 1;
  const Job job(options);
  const Sample& sample = job.samples[0];
  Runner runner(options.precision ? in_precision(job.model, widen(job.model), *options.precision) : job.model,
                job.devices, job.devices.chosen(), options.numerics());
  options.progress("timing");
  return {options.precision ? plain(*options.precision) : options.model.string(),
          job.coverage({sample}, options.numerics()), runner.time(sample.inputs, kSeconds)};
}

}  // namespace halfwise
