#include "compare/job.h"

#include <cmath>

#include "graph/onnx_file.h"
#include "ops/foreign.h"
#include "ops/lowering.h"
#include "samples/generate.h"
#include "samples/stretch.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

/// Enough to tell how far the error varies from one to the next.
constexpr size_t kGeneratedSamples = 5;

}  // namespace

std::string_view name_of(Precision precision) {
  return precision == Precision::kTf32 ? kTf32.name : format_of(dtype_of(precision)).name;
}

Model load_runnable_model(const std::filesystem::path& path) {
  Model model = load_model(path);
  if (model.graph.outputs.empty()) throw InputError("'{}' has no outputs; export the model again", path.string());
  remove_unused(model.graph);
  check_operators(model);
  infer_types(model);
  return model;
}

void JobOptions::refuse_other_types_for_engine() const {
  if (precision || half_sums)
    throw InputError("an engine has its own types; leave out --precision and --accumulate, or build another");
}

Job::Job(JobOptions given, Needs needs)
    : options(std::move(given)),
      devices(options.device, options.threads),
      engine(needs != Needs::kModel && is_engine_file(options.model) ? std::optional(load_engine(options.model))
                                                                     : std::nullopt),
      model(engine ? engine->model : load_runnable_model(options.model)) {
  const std::vector<Port>& inputs = model.graph.inputs;
  if (engine) options.refuse_other_types_for_engine();
  if (options.inputs.empty()) {
    const std::vector<Dims> shapes = resolve_shapes(
        inputs, options.shapes, engine ? engine->range.usual : std::vector<Dims>(), needs != Needs::kShapes);
    if (engine) engine->range.check(inputs, shapes);
    samples = generate_samples(model.graph, shapes, options.value_ranges,
                               needs == Needs::kModel && !inputs.empty() ? kGeneratedSamples : 1);
    if (has_generated_samples() && needs != Needs::kShapes) {
      options.warn(
          "there are no --inputs, so the samples are random. Real data has other ranges and errors, so a verdict or a "
          "plan from these proves little");
    }
    return;
  }
  samples = load_samples(options.inputs, inputs);
  if (!options.shapes.empty()) samples.insert(samples.begin(), stretched(samples[0], inputs, options.shapes));
  for (size_t index = 0; engine && index < (needs == Needs::kShapes ? 1 : samples.size()); ++index)
    engine->range.check(inputs, shapes_of(samples[index].inputs));
}

Coverage Job::coverage(const std::vector<Sample>& of, Numerics numerics) const {
  Coverage coverage{of.size(), {}, std::string(devices.chosen().kind()), devices.chosen().name(), numerics};
  coverage.generated = has_generated_samples();
  coverage.fallback_ops = foreign_operators(model);
  for (size_t index = 0; index < model.graph.inputs.size(); ++index) {
    const Port& port = model.graph.inputs[index];
    const bool fixed =
        port.shape && std::ranges::all_of(*port.shape, [](const Axis& axis) { return axis.size.has_value(); });
    Coverage::Input& input = coverage.inputs.emplace_back(Coverage::Input{port.name, {}, !fixed, NAN, NAN});
    for (const Sample& sample : of) {
      for (const double value : sample.inputs[index].to_doubles()) {
        input.lowest = std::fmin(input.lowest, value);
        input.highest = std::fmax(input.highest, value);
      }
      const Dims& shape = sample.inputs[index].shape();
      if (std::ranges::count(input.shapes, shape) == 0) input.shapes.push_back(shape);
    }
  }
  return coverage;
}

}  // namespace halfwise
