#include "measure/job.h"

#include <cmath>

#include "base/files.h"
#include "graph/onnx_file.h"
#include "ops/foreign.h"
#include "ops/lowering.h"
#include "rewrite/quantize/qdq_pairs.h"
#include "samples/input_shapes.h"
#include "samples/random_samples.h"
#include "samples/tiled_sample.h"
#include "tensor/quantization_grid.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

/// Enough to tell how far the error varies from one to the next.
constexpr size_t kGeneratedSamples = 5;

}  // namespace

std::string_view name_of(Precision precision) {
  if (is_quantized(precision)) return quantized_name(quantized_type_of(precision));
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
  if (precision || half_sums || !choices.empty())
    throw InputError("an engine has its own types; leave out --precision and --accumulate, or build another");
}

Job::Job(JobOptions given, Needs needs)
    : options(std::move(given)),
      devices(options.device, options.threads),
      engine(needs != Needs::kModel && is_engine_file(options.model) ? std::optional(load_engine(options.model))
                                                                     : std::nullopt),
      model(engine ? engine->model : load_runnable_model(options.model)) {
  protect_data(options, model);
  if (engine) options.refuse_other_types_for_engine();
  if (is_quantized(options.precision) && has_qdq_pairs(model)) {
    options.warn(
        "the model is quantized already. Its QuantizeLinear and DequantizeLinear are taken out, and the rest is the "
        "reference");
    model = without_qdq_pairs(model, find_qdq_pairs(model, nullptr));
  }
  if (needs == Needs::kNoSamples) return;
  samples = make_samples(needs);
  for (size_t index = 0; engine && index < (needs == Needs::kShapes ? 1 : samples.size()); ++index)
    engine->range.check(model.graph.inputs, shapes_of(samples[index].inputs));
  if (options.save_inputs.empty()) return;
  save_array_sets(as_array_sets(samples, model.graph.inputs), options.save_inputs, Side::kInputs,
                  [this](const std::filesystem::path& file) { check_destination(options, file); });
}

Job::Job(JobOptions given, const std::vector<ArraySet>& reference)
    : options(std::move(given)), devices(DeviceChoice::kCpu, options.threads) {
  for (const auto& [name, tensor] : reference[0].arrays) model.graph.inputs.push_back({name, tensor.dtype()});
  if (model.graph.inputs.empty()) throw InputError("'{}' holds no array; save the outputs again", reference[0].source);
  model.graph.outputs = model.graph.inputs;
  for (const ArraySet& set : reference)
    samples.push_back({set.name, bind_inputs(set.arrays, model.graph.inputs, set.source)});
  options.inputs = reference[0].source;
}

std::vector<Sample> Job::make_samples(Needs needs) const {
  const std::vector<Port>& inputs = model.graph.inputs;
  if (options.inputs.empty()) {
    const std::vector<Dims> shapes = resolve_shapes(
        inputs, options.shapes, engine ? engine->range.usual : std::vector<Dims>(), needs != Needs::kShapes);
    if (engine) engine->range.check(inputs, shapes);
    if (has_generated_samples() && needs != Needs::kShapes) {
      options.warn(
          "there are no --inputs, so the samples are random. Real data has other ranges and errors, so a verdict or a "
          "plan from these proves little");
    }
    return generate_samples(model.graph, shapes, options.value_ranges,
                            needs == Needs::kModel && !inputs.empty() ? kGeneratedSamples : 1);
  }
  SampleSource source{options.more_inputs, options.shapes, options.images};
  source.paths.insert(source.paths.begin(), options.inputs);
  const bool stretches = !options.shapes.empty() && !source.takes_shapes();
  if (stretches && needs != Needs::kShapes)
    throw InputError(
        "--shapes describe generated samples, images and raw files, and these --inputs have their own; leave it out");
  std::vector<Sample> loaded = load_samples(source, inputs);
  if (stretches) loaded.insert(loaded.begin(), stretched(loaded[0], inputs, options.shapes));
  return loaded;
}

void check_destination(const JobOptions& options, const std::filesystem::path& output) {
  const auto same = [](const std::filesystem::path& left, const std::filesystem::path& right) {
    std::error_code missing;
    return equivalent(left, right, missing);
  };
  const auto reads = [&](const std::filesystem::path& inputs) {
    return same(output, inputs) || (output.extension() == ".npz" && same(absolute(output).parent_path(), inputs));
  };
  if (same(output, options.model) || reads(options.inputs) || std::ranges::any_of(options.more_inputs, reads)) {
    throw InputError("'{}' is among the files that this command reads; write to another path", output.string());
  }
  check_writable(output);
}

void protect_data(const JobOptions& options, const Model& model) {
  for (const std::filesystem::path& file : model.data_files) {
    for (const std::filesystem::path& output : options.destinations) {
      std::error_code missing;
      // A large model's weights go beside it. 16-bit copies and repairs can make it larger than it was.
      const bool may_be_large = file_size(file, missing) > kMostInlineBytes / 4;
      if (equivalent(file, output, missing) || (may_be_large && equivalent(file, output.string() + ".data", missing)))
        throw InputError(
            "writing '{}' would replace '{}', which holds the weights of a model that this command reads; write to "
            "another path",
            output.string(), file.string());
    }
  }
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
