#include "compare/job.h"

#include <cmath>

#include "graph/onnx_file.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

std::vector<Sample> samples_for(const Model& model, const std::filesystem::path& inputs) {
  if (!inputs.empty()) return load_samples(inputs, model.graph.inputs);
  if (model.graph.inputs.empty()) return {{"no inputs", {}}};
  const Port& first = model.graph.inputs[0];
  throw InputError(
      "the model needs inputs, such as '{}' ({} {}); save real ones with numpy.savez and pass the file, "
      "or a folder of such files, as --inputs",
      first.name, name_of(first.dtype), first.shape_text());
}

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

Job::Job(JobOptions given)
    : options(std::move(given)),
      devices(options.device, options.threads),
      model(load_runnable_model(options.model)),
      samples(samples_for(model, options.inputs)) {}

Coverage Job::coverage(const std::vector<Sample>& of, Numerics numerics) const {
  Coverage coverage{of.size(), {}, std::string(devices.chosen().kind()), devices.chosen().name(), numerics};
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
