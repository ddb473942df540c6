#include "commands/build.h"

#include <chrono>

#include "commands/compare.h"
#include "runtime/tuning.h"
#include "samples/input_shapes.h"

namespace halfwise {
namespace {

/// Without flags, the range is that of the samples.
ShapeRange range_of(const Job& job, const RangeFlags& flags) {
  const std::vector<Port>& inputs = job.model.graph.inputs;
  const std::vector<Dims> usual = shapes_of(job.samples[0].inputs);
  ShapeRange range{usual, usual, usual};
  for (const Sample& sample : job.samples) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Dims& shape = sample.inputs[index].shape();
      for (size_t axis = 0; axis < std::min(shape.size(), usual[index].size()); ++axis) {
        range.least[index][axis] = std::min(range.least[index][axis], shape[axis]);
        range.most[index][axis] = std::max(range.most[index][axis], shape[axis]);
      }
    }
  }
  range.least = resolve_shapes(inputs, flags.least, range.least);
  range.most = resolve_shapes(inputs, flags.most, range.most);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (range.includes(index, usual[index])) continue;
    throw InputError(
        "the input '{}' is to be tuned at {}, which is not between {} and {}; make --minShapes, --optShapes and "
        "--maxShapes rise in that order",
        inputs[index].name, to_string(usual[index]), to_string(range.least[index]), to_string(range.most[index]));
  }
  return range;
}

}  // namespace

BuildResult build(const JobOptions& options, const RangeFlags& flags, const std::filesystem::path& destination) {
  const auto start = std::chrono::steady_clock::now();
  check_destination(options, destination);
  if (is_quantized(options.precision) && options.inputs.empty())
    throw InputError(
        "8 bits need the ranges of real data; give --inputs, or build the file that `halfwise fix` writes");
  JobOptions own = options;
  if (own.shapes.empty() && own.inputs.empty()) own.shapes = flags.most.empty() ? flags.least : flags.most;
  if (own.device == DeviceChoice::kAuto) own.device = DeviceChoice::kCuda;
  Job job(own, Job::Needs::kShapes);
  if (job.engine) throw InputError("'{}' is an engine already; give the ONNX file", options.model.string());
  Execution execution(job);
  EngineFile engine{execution.runner.model(), execution.numerics, range_of(job, flags), {}, std::string(release())};
  if (GpuBackend* gpu = job.devices.gpu()) {
    options.progress("compiling and timing kernels");
    tune(execution.runner, *gpu, engine.range, job.samples[0].inputs);
    engine.tuning = gpu->tuning();
  } else {
    execution.runner.prepare(job.samples[0].inputs);
  }
  save_engine(engine, destination);
  BuildResult result{execution.subject,
                     destination,
                     {},
                     engine.range,
                     engine.tuning.gpu,
                     engine.tuning.kernels.size(),
                     std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                     execution.notes()};
  for (const Port& input : job.model.graph.inputs) result.inputs.push_back(input.name);
  return result;
}

}  // namespace halfwise
