#include "commands/runnable_model.h"

#include "ops/load_time_fusions.h"
#include "rewrite/expose_tensors.h"
#include "runtime/tuning.h"

namespace halfwise {
namespace {

Model typed_model(const Session& session, const Options& options) {
  return exposing(options.precision.empty() ? session.model() : in_precision(session, plain_precision(options)),
                  tensors_matching(session.model().graph, options.save_tensors));
}

Numerics inference_numerics(const LoadedFile& file, const Options& options) {
  Numerics numerics = numerics_of(options);
  // FP16 sums and a target's kernels are made of roundings, so none is skipped with them.
  numerics.exact = numerics.half_sums || !options.target.empty();
  if (file.engine && !options.target.empty()) throw InputError("an engine runs only on halfwise; leave out --target");
  if (file.engine) numerics = file.engine->numerics;
  numerics.exact = numerics.exact || options.exact || !options.save_tensors.empty();
  return numerics;
}

}  // namespace

RunnableModel::RunnableModel(const Options& options, SampleUse use)
    : file(load_file(options.model, options, true)),
      session(for_precision(open_session(file, options, use), main_precision(options))),
      subject(options.precision.empty() ? file.name : plain_precision(options).name()),
      numerics(inference_numerics(file, options)),
      runner(as_loaded(typed_model(session, options), numerics.styles), session.devices(), session.devices().chosen(),
             numerics) {
  if (!file.engine || session.devices().gpu() == nullptr) return;
  session.monitor.step("starting the engine");
  tuned_again = start_engine(*file.engine, runner, *session.devices().gpu());
}

RunNotes RunnableModel::notes() const {
  const GpuBackend* gpu = session.devices().gpu();
  return gpu == nullptr ? RunNotes() : RunNotes{runner.host_nodes(), gpu->compilations(), tuned_again};
}

}  // namespace halfwise
