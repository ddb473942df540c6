#include "commands/execution.h"

#include "commands/compare.h"
#include "rewrite/widen.h"
#include "runtime/tuning.h"

namespace halfwise {
namespace {

Model typed_model(const Job& job) {
  return job.options.precision ? in_precision(job, job.model, widen(job.model), *job.options.precision) : job.model;
}

Numerics numerics_of(const Job& job, bool watches) {
  Numerics numerics = job.options.numerics();
  numerics.exact = numerics.half_sums;  // FP16 sums are made of roundings, so none is skipped with them
  if (job.engine) numerics = job.engine->numerics;
  numerics.exact = numerics.exact || job.options.exact || watches;
  return numerics;
}

}  // namespace

Execution::Execution(Job& job, const std::vector<std::string>& watched)
    : devices(job.devices),
      subject(job.options.precision ? plain(*job.options.precision, job.options.choices) : job.options.model.string()),
      numerics(numerics_of(job, !watched.empty())),
      runner(exposing(typed_model(job), watched), job.devices, job.devices.chosen(), numerics) {
  if (!job.engine || devices.gpu() == nullptr) return;
  job.options.progress("starting the engine");
  tuned_again = start_engine(*job.engine, runner, *devices.gpu());
}

Execution::Notes Execution::notes() const {
  if (devices.gpu() == nullptr) return {};
  return {runner.host_nodes(), devices.gpu()->compilations(), tuned_again};
}

}  // namespace halfwise
