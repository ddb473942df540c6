#include "cli/sample_flags.h"

#include <cmath>

namespace halfwise {

void add_sample_flags(CLI::App& command, SampleFlags& flags) {
  const auto add = [&](const char* group, const char* flag, auto& value, const char* type, const char* help) {
    return command.add_option(flag, value, help)->allow_extra_args(false)->type_name(type)->group(group);
  };
  const char* samples = "Samples (random ones by default)";
  add(samples, "--inputs", flags.inputs, "PATH",
      "An .npz, .npy, Polygraphy JSON or image, a folder of them, ONNX test data, or name:file.bin");
  add(samples, "--data-loader-script", flags.script, "FILE[:FUNCTION]",
      "Python whose load_data() yields dicts of arrays");
  add(samples, "--save-inputs", flags.save_inputs, "PATH", "Also write the samples, as Polygraphy's .json or as .npz");
  if (command.get_name() != "build")
    add(samples, "--shapes", flags.shapes, "SHAPES", "Of random inputs, images and raw files, as in image:1x3x224x224");
  add(samples, "--val-range", flags.value_ranges, "RANGE", "Of random inputs, as in [0,1] or image:[0,255]");
  const char* images = "Images (each value is (pixel - mean) / std)";
  add(images, "--mean", flags.mean, "X[,X,X]", "In the model's order of channels")->delimiter(',');
  add(images, "--std", flags.deviation, "X[,X,X]", "Likewise")->delimiter(',');
  add(images, "--white", flags.white, "X",
      "The largest pixel: 1, or 255 if a mean or std is above 1 or the input is an integer");
  command.add_flag("--bgr", flags.bgr, "The model takes blue first")->group(images);
  add(images, "--resize", flags.resize, "NAME", "stretch (the default), crop or letterbox");
}

void apply_sample_flags(const SampleFlags& flags, JobOptions& job) {
  if (!flags.inputs.empty() && !flags.script.empty())
    throw InputError("both --inputs and --data-loader-script give the samples; leave one out");
  if (!flags.are_generated() && !flags.value_ranges.empty())
    throw InputError("--val-range is to describe generated samples; leave it out, or leave out --inputs");
  if (!flags.inputs.empty()) {
    job.inputs = flags.inputs[0];
    job.more_inputs.assign(flags.inputs.begin() + 1, flags.inputs.end());
  }
  job.save_inputs = flags.save_inputs;
  job.shapes = flags.shapes;
  job.value_ranges = flags.value_ranges;
  job.images = {flags.mean, flags.deviation, flags.white, flags.bgr, {}};
  constexpr std::array kResizes = {"stretch", "crop", "letterbox"};
  if (!flags.resize.empty()) {
    const auto* found = std::ranges::find(kResizes, flags.resize);
    if (found == kResizes.end())
      throw InputError("there is no --resize '{}'; use stretch, crop or letterbox", flags.resize);
    job.images.resize = static_cast<ImageOptions::Resize>(found - kResizes.begin());
  }
  const auto is_scale = [](double value) { return value > 0 && std::isfinite(value); };
  if (!std::ranges::all_of(flags.deviation, is_scale) || !is_scale(flags.white.value_or(1)))
    throw InputError("--std and --white divide and multiply the pixels; give numbers above 0");
  if (job.images.are_given() && flags.inputs.empty())
    throw InputError("--mean, --std, --white, --bgr and --resize are for images; give a folder of them as --inputs");
}

}  // namespace halfwise
