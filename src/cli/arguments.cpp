#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <cmath>

#include "cli/criteria_flags.h"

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
  std::string check;
  std::string target;
  std::string gpu;
  std::string observed_model;
  std::string plan;
  std::string save_plan;
  bool no_repair = false;
  bool exact = false;
  bool profile = false;
  std::string shapes;
  std::vector<std::string> value_ranges;
  std::vector<std::string> custom_ops;
  RangeFlags range;
  FixOptions fix;
  CriteriaFlags criteria;
  int threads = 0;
};

CLI::App& add_command(CLI::App& app, Typed& typed, const char* name, const char* job, const char* example) {
  CLI::App& command = *app.add_subcommand(name, job);
  command.footer(fmt::format("Example:\n  halfwise {} {}", name, example));
  const bool takes_engines = command.get_name() == "run" || command.get_name() == "bench";
  command.add_option("model", typed.model, takes_engines ? "The ONNX file, or an engine" : "The ONNX file")
      ->required()
      ->type_name("MODEL");
  command
      .add_option("--inputs", typed.inputs,
                  "An .npz file keyed by input name, or a folder of them; random data by default")
      ->type_name("PATH");
  if (command.get_name() != "build")
    command.add_option("--shapes", typed.shapes, "The shapes of generated inputs, as in image:1x3x224x224")
        ->type_name("SHAPES");
  command.add_option("--val-range", typed.value_ranges, "The values of generated inputs, as in [0,1] or image:[0,255]")
      ->allow_extra_args(false)
      ->type_name("RANGE");
  command.add_option("--custom-ops", typed.custom_ops, "A library of operators for ONNX Runtime")
      ->allow_extra_args(false)
      ->type_name("LIB");
  command.add_option("--precision", typed.precision, "fp16, bf16 or tf32; for fix also fp16,bf16")->type_name("NAME");
  command.add_option("--accumulate", typed.accumulate, "fp32, or fp16 for FP16 nodes to sum in FP16")
      ->type_name("NAME");
  command.add_flag("--exact", typed.exact,
                   "On a GPU, make every rounding and fuse less; fix, explain and compare do so anyway");
  command.add_option("--device", typed.device, "auto (a GPU if there is one), cpu or cuda")->type_name("NAME");
  command.add_option("--threads", typed.threads, "CPU threads; all cores by default")->type_name("N");
  command.add_option("--json", typed.json, "Also write the result as JSON")->type_name("FILE");
  return command;
}

/// Adds options to one group of a command's help. A list takes one value each time that its flag is given.
struct Group {
  CLI::App& command;
  const char* title;

  template <class T>
  void add(const char* flag, T& value, const char* type, const char* help) const {
    command.add_option(flag, value, help)->allow_extra_args(false)->type_name(type)->group(title);
  }
};

void add_criteria(CLI::App& command, CriteriaFlags& flags) {
  const Group tolerance{command, "Tolerance (X, or OUTPUT:X; each may be repeated)"};
  tolerance.add("--atol", flags.atol, "X",
                "The absolute error allowed; 1% of each output's largest magnitude by default");
  tolerance.add("--rtol", flags.rtol, "X", "The relative error allowed, where that is more; 1e-5 by default");
  tolerance.add("--check-error-stat", flags.statistic, "NAME", "elemwise (the default), max, mean, median or quantile");
  tolerance.add("--error-quantile", flags.quantile, "X", "For that statistic; 0.99 by default");
  const Group metric{command, "Metrics"};
  metric.add("--metric", flags.metrics, "[OUTPUT:]NAME=LEAST", "cosine, psnr, top1, top5, iou, map50 or map");
  metric.add("--labels", flags.labels, "PATH",
             "An .npz for each sample; LEAST is then the part of FP32's score to keep");
  metric.add("--class-axis", flags.class_axis, "N", "The axis of classes, or of a detector's columns");
  metric.add("--mask-threshold", flags.mask_threshold, "X", "Where iou cuts a mask; 0.5 for probabilities, else 0");
  const Group detection{command, "Detections (OUTPUT, or its columns as in 'head[0:4]')"};
  detection.add("--boxes", flags.boxes, "OUTPUT", "The boxes");
  detection.add("--scores", flags.scores, "OUTPUT", "A score for each class, or one for each box");
  detection.add("--classes", flags.classes, "OUTPUT", "The class of each box, if it has one score");
  detection.add("--objectness", flags.objectness, "OUTPUT", "A factor of the scores");
  detection.add("--box-format", flags.box_format, "NAME", "xyxy (the default), xywh or cxcywh");
  detection.add("--score-format", flags.score_format, "NAME",
                "probability (the default), or logits for sigmoid or softmax");
  detection.add("--background", flags.background, "NAME",
                "Which class is no object: none (the default), first or last");
  detection.add("--score-threshold", flags.score_threshold, "X",
                "From which FP32's detections are objects; 0.5 by default");
  detection.add("--nms-iou", flags.nms_iou, "X", "Suppress boxes that overlap a better one by more");
}

void add_fix_options(CLI::App& command, Typed& typed) {
  FixOptions& fix = typed.fix;
  const Group target{command, "Target"};
  target.add("--target", typed.target, "NAME[:VERSION]", "tensorrt (the default), onnxruntime or halfwise");
  target.add("--gpu", typed.gpu, "NAME", "Such as t4, a100 or orin; by default this machine's, or an h100");
  target.add("--opset", fix.opset, "N", "The opset to write; by default it is raised only as repairs need");
  const Group safety{command, "Safety"};
  safety.add("--margin", fix.margin, "X", "The factor to stay below the limit by; by default from the samples' spread");
  safety.add("--headroom", fix.headroom, "X", "The factor to stay below overflow by; 2 by default");
  safety.add("--maxShapes", fix.max_shapes, "SHAPES", "Also hold at these shapes, as in image:1x3x1024x1024");
  safety.add("--observed", typed.observed, "PATH", "A deployment's outputs, to size the margin by");
  safety.add("--observed-model", typed.observed_model, "FILE",
             "The file that gave them; by default MODEL in plain --precision");
  safety.add("--check", typed.check, "COMMAND", "A shell command that must pass too, with {model} for the file");
  const Group plan{command, "Plan"};
  plan.add("--keep-fp32", fix.overrides.keep_fp32, "PATTERN",
           "An operator, a name with *, or both: 'Softmax:/decoder/*'");
  plan.add("--force-low", fix.overrides.force_low, "PATTERN", "Likewise, for nodes that must be 16-bit");
  command.add_flag("--round-weights", fix.round_weights, "Fit the rounding of weights to the samples")
      ->group(plan.title);
  command.add_flag("--no-repair", typed.no_repair, "Choose types only, and leave the graph as it is")
      ->group(plan.title);
  plan.add("--save-plan", typed.save_plan, "FILE", "Also write the plan, as JSON that can be edited");
  plan.add("--plan", typed.plan, "FILE", "Apply and check a saved plan, in place of a search");
}

void add_commands(CLI::App& app, Typed& typed) {
  CLI::App& fix = add_command(app, typed, "fix", "Write the fastest mixed-precision model that passes",
                              "model.onnx --inputs samples/ --atol 0.01 -o mixed.onnx");
  fix.add_option("-o,--output", typed.output, "The ONNX file to write")->required()->type_name("FILE");
  add_fix_options(fix, typed);

  CLI::App& explain = add_command(app, typed, "explain", "Name the causes of the error in FP16",
                                  "model.onnx --inputs samples/ --atol 0.01");
  explain.add_option("--observed", typed.observed, "A deployment's outputs, as `run --save-outputs` writes them")
      ->type_name("PATH");
  explain.add_option("--observed-inputs", typed.observed_inputs, "The inputs that the deployment really gets")
      ->type_name("PATH");
  explain.add_option("--repro", typed.repro, "Write the smallest model and input that show the first cause")
      ->type_name("DIR");
  explain.add_option("--check", typed.check, "Shrink for --repro while this command fails on {model} and {inputs}")
      ->type_name("COMMAND");

  CLI::App& compare =
      add_command(app, typed, "compare", "Compare the model in FP32 with itself in plain FP16, or with another file",
                  "model.onnx mixed.onnx --inputs samples/ --atol 0.01");
  for (CLI::App* command : {&explain, &compare})
    command
        ->add_option("other", typed.other,
                     command == &compare ? "A second ONNX file or an engine, which is run in its own types"
                                         : "A second ONNX file, which is run in its own types")
        ->type_name("OTHER");
  for (CLI::App* command : {&fix, &explain, &compare}) add_criteria(*command, typed.criteria);

  CLI::App& run = add_command(app, typed, "run", "Run the model in its own types, or in plain --precision",
                              "mixed.onnx --inputs sample.npz --save-outputs outputs.npz");
  run.add_option("--save-outputs", typed.output, "An .npz file, or a folder if there are several samples")
      ->type_name("PATH");
  run.add_option("--save-tensors", typed.save_tensors, "Save the inner tensors that match too; * is any text")
      ->allow_extra_args(false)
      ->type_name("PATTERN");

  CLI::App& build = add_command(
      app, typed, "build", "Tune the model for this GPU, and save it as an engine",
      "mixed.onnx --minShapes x:1x3x128x128 --optShapes x:1x3x512x512 --maxShapes x:4x3x1024x1024 -o mixed.engine");
  build.add_option("-o,--output", typed.output, "The engine to write")->required()->type_name("FILE");
  const Group range{build, "Shapes, as in image:1x3x224x224,mask:1x224 (by default those of --inputs)"};
  range.add("--minShapes", typed.range.least, "SHAPES", "The smallest that the engine serves");
  range.add("--optShapes,--shapes", typed.shapes, "SHAPES", "Those to tune for");
  range.add("--maxShapes", typed.range.most, "SHAPES", "The largest");

  CLI::App& bench =
      add_command(app, typed, "bench", "Time an engine, or the model in its own types or in plain --precision",
                  "mixed.engine --shapes x:1x3x512x512 --profile");
  bench.add_flag("--profile", typed.profile, "Also list each kernel: its time, its types and its nodes");

  CLI::App& inspect =
      add_command(app, typed, "inspect", "Show the inputs, outputs, types, casts and weights at risk", "model.onnx");
  inspect.add_option("--tensor", typed.tensor, "Show one tensor's range and error on --inputs instead")
      ->type_name("NAME");
}

bool names_both(const std::string& precision) { return precision == "fp16,bf16" || precision == "bf16,fp16"; }

FixOptions fix_options(const Typed& typed) {
  FixOptions fix = typed.fix;
  for (const auto& [flag, value] : {std::pair("--margin", fix.margin.value_or(1)), {"--headroom", fix.headroom}}) {
    if (!(value >= 1 && std::isfinite(value)))
      throw InputError("{} is {}; give the factor to stay below the limit by: 1 for no room, 2 for half", flag, value);
  }
  if (!typed.observed_model.empty() && typed.observed.empty())
    throw InputError("--observed-model names the source of --observed; give that too");
  if (!typed.plan.empty() && (typed.no_repair || !typed.precision.empty()))
    throw InputError("a plan has its own repairs and types; leave out --no-repair and --precision, or edit the plan");
  fix.output = typed.output;
  fix.target = Target(typed.target, typed.gpu);
  fix.mixes_types = names_both(typed.precision);
  fix.repairs = !typed.no_repair;
  fix.observed = typed.observed;
  fix.observed_model = typed.observed_model;
  fix.check = typed.check;
  return fix;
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

void check_sample_flags(const Typed& typed, const std::string& command) {
  if (typed.inputs.empty()) {
    if (!typed.observed.empty() || !typed.criteria.labels.empty() ||
        (command == "fix" && typed.check.find("{inputs}") != std::string::npos))
      throw InputError(
          "--observed, --labels and a --check with {{inputs}} belong to real samples; give those as --inputs");
  } else if (!typed.value_ranges.empty() || (!typed.shapes.empty() && command != "build" && command != "bench")) {
    throw InputError("--shapes and --val-range describe generated samples; leave them out, or leave out --inputs");
  }
}

Arguments checked(const Typed& typed, const std::string& command) {
  if (command == "explain" && !typed.check.empty() && typed.repro.empty())
    throw InputError("explain uses --check to shrink the model; add --repro DIR");
  check_sample_flags(typed, command);
  if (typed.accumulate != "fp32" && typed.accumulate != "fp16")
    throw InputError("there is no --accumulate '{}'; use fp32 or fp16", typed.accumulate);
  constexpr int kMostThreads = 1024;
  if (typed.threads < 0 || typed.threads > kMostThreads) {
    throw InputError("--threads is {}; give a number from 1 to {}, or leave it out", typed.threads, kMostThreads);
  }
  JobOptions job{typed.model,
                 typed.inputs,
                 checked(typed.criteria),
                 precision_named(command == "fix" && names_both(typed.precision) ? "fp16" : typed.precision),
                 typed.accumulate == "fp16",
                 device_named(typed.device),
                 typed.threads};
  job.exact = typed.exact;
  job.shapes = typed.shapes;
  job.value_ranges = typed.value_ranges;
  return {command,
          std::move(job),
          typed.other,
          typed.output,
          typed.json,
          {typed.other, typed.observed, typed.observed_inputs, typed.repro, typed.check},
          command == "fix" ? fix_options(typed) : FixOptions(),
          typed.plan,
          typed.save_plan,
          typed.save_tensors,
          typed.tensor,
          typed.range,
          typed.profile,
          typed.custom_ops};
}

}  // namespace

std::optional<Arguments> parse_arguments(std::vector<std::string> words) {
  Typed typed;
  CLI::App app("Finds why an ONNX model fails in FP16, and writes a mixed-precision model that passes.", "halfwise");
  app.set_version_flag("--version", "halfwise " HALFWISE_VERSION);
  app.footer("Exit status: 0 within the tolerance, 1 not within it, 2 bad usage or input, 3 a fault in halfwise.");
  app.require_subcommand(0, 1);

  add_commands(app, typed);
  words = with_flags_repeated(words);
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
