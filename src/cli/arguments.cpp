#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <cmath>

namespace halfwise {
namespace {

/// The flags as typed, before they are checked.
struct Typed {
  std::string model;
  std::string other;
  std::string inputs;
  std::string output;
  std::string json;
  std::string precision;
  std::string device = "auto";
  std::string accumulate = "fp32";
  std::string observed;
  std::string observed_inputs;
  std::string repro;
  std::string tensor;
  std::vector<std::string> save_tensors;
  std::optional<double> atol;
  std::optional<double> rtol;
  int threads = 0;
};

CLI::App& add_command(CLI::App& app, Typed& typed, const char* name, const char* job, const char* example) {
  CLI::App& command = *app.add_subcommand(name, job);
  command.footer(fmt::format("Example:\n  halfwise {} {}", name, example));
  command.add_option("model", typed.model, "The ONNX file")->required()->type_name("MODEL");
  command.add_option("--inputs", typed.inputs, "An .npz file keyed by input name, or a folder of them")
      ->type_name("PATH");
  command.add_option("--precision", typed.precision, "fp16, bf16 or tf32")->type_name("NAME");
  command.add_option("--accumulate", typed.accumulate, "fp32, or fp16 for FP16 nodes to sum in FP16")
      ->type_name("NAME");
  command.add_flag("--exact")->description(
      "Make every rounding, also inside fused GPU kernels; this version always does");
  command.add_option("--device", typed.device, "auto (a GPU if there is one), cpu or cuda")->type_name("NAME");
  command.add_option("--threads", typed.threads, "CPU threads; all cores by default")->type_name("N");
  command.add_option("--json", typed.json, "Also write the result as JSON")->type_name("FILE");
  return command;
}

void add_commands(CLI::App& app, Typed& typed) {
  CLI::App& fix = add_command(app, typed, "fix", "Write the fastest mixed-precision model that passes",
                              "model.onnx --inputs samples/ --atol 0.01 -o mixed.onnx");
  fix.add_option("-o,--output", typed.output, "The ONNX file to write")->required()->type_name("FILE");

  CLI::App& explain = add_command(app, typed, "explain", "Name the causes of the error in FP16",
                                  "model.onnx --inputs samples/ --atol 0.01");
  explain.add_option("--observed", typed.observed, "A deployment's outputs, as `run --save-outputs` writes them")
      ->type_name("PATH");
  explain.add_option("--observed-inputs", typed.observed_inputs, "The inputs that the deployment really gets")
      ->type_name("PATH");
  explain.add_option("--repro", typed.repro, "Write the smallest model and input that show the first cause")
      ->type_name("DIR");

  CLI::App& compare =
      add_command(app, typed, "compare", "Compare the model in FP32 with itself in plain FP16, or with another file",
                  "model.onnx mixed.onnx --inputs samples/ --atol 0.01");
  for (CLI::App* command : {&explain, &compare})
    command->add_option("other", typed.other, "A second ONNX file, which is run in its own types")->type_name("OTHER");
  for (CLI::App* command : {&fix, &explain, &compare}) {
    command->add_option("--atol", typed.atol,
                        "The absolute error allowed; 1% of each output's largest magnitude by default");
    command->add_option("--rtol", typed.rtol, "The relative error allowed, where that is more; 1e-5 by default");
  }

  CLI::App& run = add_command(app, typed, "run", "Run the model in its own types, or in plain --precision",
                              "mixed.onnx --inputs sample.npz --save-outputs outputs.npz");
  run.add_option("--save-outputs", typed.output, "An .npz file, or a folder if there are several samples")
      ->type_name("PATH");
  run.add_option("--save-tensors", typed.save_tensors, "Save the inner tensors that match too; * is any text")
      ->allow_extra_args(false)
      ->type_name("PATTERN");

  CLI::App& inspect =
      add_command(app, typed, "inspect", "Show the inputs, outputs, types, casts and weights at risk", "model.onnx");
  inspect.add_option("--tensor", typed.tensor, "Show one tensor's range and error on --inputs instead")
      ->type_name("NAME");
}

std::optional<Precision> precision_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  if (name == "fp16") return Precision::kFp16;
  if (name == "bf16") return Precision::kBf16;
  if (name == "tf32") return Precision::kTf32;
  throw InputError("this version of halfwise has no --precision '{}'; use fp16, bf16 or tf32", name);
}

DeviceChoice device_named(const std::string& name) {
  if (name == "auto") return DeviceChoice::kAuto;
  if (name == "cpu") return DeviceChoice::kCpu;
  if (name == "cuda") return DeviceChoice::kCuda;
  throw InputError("there is no --device '{}'; use auto, cpu or cuda", name);
}

Arguments checked(const Typed& typed, const std::string& command) {
  for (const auto& [flag, value] : {std::pair("--atol", typed.atol), {"--rtol", typed.rtol}}) {
    if (value && !(*value >= 0 && std::isfinite(*value)))
      throw InputError("{} is {}; give a number that is 0 or more", flag, *value);
  }
  if (typed.accumulate != "fp32" && typed.accumulate != "fp16")
    throw InputError("there is no --accumulate '{}'; use fp32 or fp16", typed.accumulate);
  constexpr int kMostThreads = 1024;
  if (typed.threads < 0 || typed.threads > kMostThreads) {
    throw InputError("--threads is {}; give a number from 1 to {}, or leave it out", typed.threads, kMostThreads);
  }
  return {command,
          {typed.model, typed.inputs, typed.atol, typed.rtol, precision_named(typed.precision),
           typed.accumulate == "fp16", device_named(typed.device), typed.threads},
          typed.other,
          typed.output,
          typed.json,
          {typed.other, typed.observed, typed.observed_inputs, typed.repro},
          typed.save_tensors,
          typed.tensor};
}

}  // namespace

std::optional<Arguments> parse_arguments(std::vector<std::string> words) {
  Typed typed;
  CLI::App app("Finds why an ONNX model fails in FP16, and writes a mixed-precision model that passes.", "halfwise");
  app.set_version_flag("--version", "halfwise " HALFWISE_VERSION);
  app.footer("Exit status: 0 within the tolerance, 1 not within it, 2 bad usage or input, 3 a fault in halfwise.");
  app.require_subcommand(0, 1);

  add_commands(app, typed);
  std::ranges::reverse(words);  // as CLI11 wants them
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    throw InputError("{}; see `halfwise {}--help`", error.what(), command);
  }
  if (app.get_subcommands().empty()) throw InputError("name a command, such as fix or compare; see `halfwise --help`");
  return checked(typed, app.get_subcommands()[0]->get_name());
}

}  // namespace halfwise
