#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "cli/criteria_flags.h"
#include "cli/sample_flags.h"
#include "cli/version.h"

namespace halfwise {
namespace {

/// The flags as typed, before they are checked.
struct Typed {
  std::string model;
  std::string other;
  SampleFlags samples;
  std::string output;
  std::string json;
  std::string precision;
  std::string calibrator;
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
  std::string html;
  std::string load_outputs;
  std::string layer_info;
  std::string bundle;
  RuntimeChoice runtime;
  std::vector<std::string> input_types;
  bool validate = false;
  bool dump_outputs = false;
  std::vector<std::string> custom_ops;
  RangeFlags range;
  FixOptions fix;
  CriteriaFlags criteria;
  int threads = 0;
  std::string max_memory;
};

CLI::App& add_command(CLI::App& app, Typed& typed, const char* name, const char* job, const char* example) {
  CLI::App& command = *app.add_subcommand(name, job);
  command.footer(fmt::format("Example:\n  halfwise {} {}", name, example));
  const bool takes_engines = command.get_name() == "run" || command.get_name() == "bench";
  command.add_option("model", typed.model, takes_engines ? "The ONNX file, or an engine" : "The ONNX file")
      ->required()
      ->type_name("MODEL");
  command.add_option("--custom-ops", typed.custom_ops, "A library of operators for ONNX Runtime")
      ->allow_extra_args(false)
      ->type_name("LIB");
  command
      .add_option("--precision", typed.precision,
                  "fp16, bf16, tf32, int8 or fp8; int8,fp16 or fp8,fp16; for fix also fp16,bf16")
      ->type_name("NAME");
  command
      .add_option("--calibrator", typed.calibrator, "For 8 bits, choose every range by max, percentile, entropy or mse")
      ->type_name("NAME");
  command.add_option("--accumulate", typed.accumulate, "fp32, or fp16 for FP16 nodes to sum in FP16")
      ->type_name("NAME");
  command.add_flag("--exact", typed.exact,
                   "On a GPU, make every rounding and fuse less; fix, explain and compare do so anyway");
  command.add_option("--device", typed.device, "auto (a GPU if there is one), cpu, cuda, or a GPU's number")
      ->type_name("NAME");
  command.add_option("--threads", typed.threads, "CPU threads; all cores by default")->type_name("N");
  command
      .add_option("--max-memory", typed.max_memory,
                  "The most that tensors may take, as in 8G; by default this machine's memory")
      ->type_name("SIZE");
  command.add_option("--json", typed.json, "Also write the result as JSON")->type_name("FILE");
  command.add_option("--html", typed.html, "Also write it as one page to look at")->type_name("FILE");
  add_sample_flags(command, typed.samples);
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
  safety.add("--observed,--load-outputs", typed.observed, "PATH", "A deployment's outputs, to size the margin by");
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
  plan.add("--time-limit", fix.time_limit, "SECONDS", "End the search then, with the best plan that has passed");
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
  explain
      .add_option("--observed,--load-outputs", typed.observed,
                  "A deployment's outputs: .npz, or Polygraphy's or trtexec's JSON")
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
  compare
      .add_option("--load-outputs", typed.load_outputs,
                  "Saved outputs to take as the reference. MODEL and OTHER may be such files too")
      ->type_name("PATH");

  CLI::App& verify =
      add_command(app, typed, "verify", "Run a model under your own trtexec or ONNX Runtime, and judge its outputs",
                  "model.onnx mixed.onnx --inputs samples/ --atol 0.01");
  verify.add_option("other", typed.other, "The ONNX file to run; by default MODEL")->type_name("OTHER");
  const Group runtime{verify, "Runtime"};
  runtime.add("--trtexec", typed.runtime.trtexec, "PROGRAM", "By default the one on the path");
  runtime.add("--provider", typed.runtime.provider, "NAME", "Use ONNX Runtime, as with CUDAExecutionProvider");
  verify.add_flag("--noTF32", typed.runtime.no_tf32, "Turn off the runtime's TF32")->group(runtime.title);
  runtime.add("--bundle", typed.bundle, "DIR", "Write a folder to run on another machine; once it has run, judge it");
  for (CLI::App* command : {&fix, &explain, &compare, &verify}) add_criteria(*command, typed.criteria);

  CLI::App& run = add_command(app, typed, "run", "Run the model in its own types, or in plain --precision",
                              "mixed.onnx --inputs sample.npz --save-outputs outputs.npz");
  run.add_option("--save-outputs", typed.output,
                 "Polygraphy's .json; or an .npz file, or a folder if there are several samples")
      ->type_name("PATH");
  run.add_option("--save-tensors", typed.save_tensors, "Save the inner tensors that match too; * is any text")
      ->allow_extra_args(false)
      ->type_name("PATTERN");

  run.add_flag("--dump-outputs", typed.dump_outputs, "Print the last sample's values");
  run.add_flag("--validate", typed.validate, "Fail if an output has NaN or an infinity");

  CLI::App& build = add_command(
      app, typed, "build", "Tune the model for this GPU, and save it as an engine",
      "mixed.onnx --minShapes x:1x3x128x128 --optShapes x:1x3x512x512 --maxShapes x:4x3x1024x1024 -o mixed.engine");
  build.add_option("-o,--output", typed.output, "The engine to write")->required()->type_name("FILE");
  const Group range{build, "Shapes, as in image:1x3x224x224,mask:1x224 (by default those of --inputs)"};
  range.add("--minShapes", typed.range.least, "SHAPES", "The smallest that the engine serves");
  range.add("--optShapes,--shapes", typed.samples.shapes, "SHAPES", "Those to tune for");
  range.add("--maxShapes", typed.range.most, "SHAPES", "The largest");

  CLI::App& bench =
      add_command(app, typed, "bench", "Time an engine, or the model in its own types or in plain --precision",
                  "mixed.engine --shapes x:1x3x512x512 --profile");
  bench.add_flag("--profile", typed.profile, "Also list each kernel: its time, its types and its nodes");

  CLI::App& inspect =
      add_command(app, typed, "inspect", "Show the inputs, outputs, types, casts and weights at risk", "model.onnx");
  inspect.add_option("--tensor", typed.tensor, "Show one tensor's range and error on --inputs instead")
      ->type_name("NAME");
  inspect
      .add_option("--layer-info", typed.layer_info,
                  "List the nodes that TensorRT ran in another precision, by trtexec's --exportLayerInfo")
      ->type_name("FILE");
  inspect.add_option("--plan", typed.plan, "For --layer-info, the plan whose types were asked for")->type_name("FILE");

  for (CLI::App* command : {&explain, &compare, &run, &build, &bench}) {
    const Group choices{*command, "Changes to plain --precision"};
    choices.add("--keep-fp32", typed.fix.overrides.keep_fp32, "PATTERN",
                "An operator, a name with *, or both: 'Softmax:/decoder/*'");
    choices.add("--force-low", typed.fix.overrides.force_low, "PATTERN", "Likewise, for nodes that must be 16-bit");
    choices.add("--input-types", typed.input_types, "TYPES",
                "How the inputs arrive, in order or one for all, as in fp16,int32");
    command->get_option("--input-types")->delimiter(',');
  }
  fix.add_option("--input-types", typed.input_types)->group("");
}

bool names_both(const std::string& precision) { return precision == "fp16,bf16" || precision == "bf16,fp16"; }

FixOptions fix_options(const Typed& typed) {
  FixOptions fix = typed.fix;
  for (const auto& [flag, value] : {std::pair("--margin", fix.margin.value_or(1)), {"--headroom", fix.headroom}}) {
    if (!(value >= 1 && std::isfinite(value)))
      throw InputError("{} is {}; give the factor to stay below the limit by: 1 for no room, 2 for half", flag, value);
  }
  if (fix.time_limit && !(*fix.time_limit > 0))
    throw InputError("--time-limit is {}; give a number of seconds above 0", *fix.time_limit);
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

/// Without the FP16 that may stand beside 8 bits.
std::string byte_part(const std::string& precision) {
  for (const char* name : {"int8", "fp8"}) {
    if (precision == fmt::format("{},fp16", name) || precision == fmt::format("fp16,{}", name)) return name;
  }
  return precision;
}

std::optional<Precision> precision_named(const std::string& words) {
  const std::string name = byte_part(words);
  if (name.empty()) return std::nullopt;
  if (name == "fp16") return Precision::kFp16;
  if (name == "bf16") return Precision::kBf16;
  if (name == "tf32") return Precision::kTf32;
  if (name == "int8") return Precision::kInt8;
  if (name == "fp8") return Precision::kFp8;
  throw InputError("there is no --precision '{}'; use fp16, bf16, tf32, int8 or fp8", name);
}

/// Of "1" or "cuda:1".
std::optional<int> gpu_number_in(std::string_view name) {
  if (name.starts_with("cuda:")) name.remove_prefix(name.find(':') + 1);
  int number = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  return end == name.data() + name.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

DeviceChoice device_named(const std::string& name) {
  if (name == "auto" || name == "0") return DeviceChoice::kAuto;
  if (name == "cpu") return DeviceChoice::kCpu;
  if (name == "cuda" || gpu_number_in(name)) return DeviceChoice::kCuda;
  throw InputError("there is no --device '{}'; use auto, cpu or cuda, or a GPU's number", name);
}

/// Of "512M", "8G" or "1.5GiB".
size_t bytes_named(const std::string& text) {
  if (text.empty()) return std::numeric_limits<size_t>::max();
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  std::string unit(end, text.data() + text.size());
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
  double bytes = count;
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool is_named = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (is_named && bytes >= 0x1p20 && bytes < 0x1p62) return static_cast<size_t>(bytes);
    bytes *= 0x1p10;
  }
  throw InputError("--max-memory is '{}'; give a size of 1M or more, with its unit, as in 512M or 8G", text);
}

void check_combinations(const Typed& typed, const std::string& command) {
  const bool needs_samples = !typed.observed.empty() || !typed.load_outputs.empty() ||
                             (!typed.criteria.labels.empty() && !names_arrays(typed.model)) ||
                             (command == "fix" && typed.check.find("{inputs}") != std::string::npos);
  if (typed.samples.are_generated() && needs_samples)
    throw InputError(
        "--observed, --load-outputs, --labels and a --check with {{inputs}} belong to real samples; give those as "
        "--inputs");
  if (!typed.load_outputs.empty() && !typed.other.empty())
    throw InputError("--load-outputs is the reference for one model; leave out the other");
  if (command == "inspect" && !typed.plan.empty() && typed.layer_info.empty())
    throw InputError("inspect reads --plan for --layer-info; give that too");
  if (command == "fix" && !typed.input_types.empty())
    throw InputError(
        "the model that fix writes keeps its input types; leave out --input-types or --inputIOFormats, and feed it as "
        "the original");
}

PlainChoices plain_choices(const Typed& typed, const std::string& command) {
  if (command == "fix") return {};
  PlainChoices choices{typed.fix.overrides, {}};
  const std::string half = typed.precision == "bf16" ? "bf16" : "fp16";
  for (const std::string& type : typed.input_types) {
    if (type != half && type != "fp32" && type != "bool" && type.find("int") == std::string::npos)
      throw InputError("--input-types has '{}'; use fp32, {} as --precision has it, or the input's own integer type",
                       type, half);
    choices.half_inputs.push_back(type == half);
  }
  if (!choices.empty() && typed.precision.empty() && command != "explain" &&
      (command != "compare" || !typed.load_outputs.empty()))
    throw InputError("--keep-fp32, --force-low and --input-types change a plain precision; add --precision fp16");
  return choices;
}

Arguments checked(const Typed& typed, const std::string& command) {
  if (command == "explain" && !typed.check.empty() && typed.repro.empty())
    throw InputError("explain uses --check to shrink the model; add --repro DIR");
  check_combinations(typed, command);
  if (typed.accumulate != "fp32" && typed.accumulate != "fp16")
    throw InputError("there is no --accumulate '{}'; use fp32 or fp16", typed.accumulate);
  constexpr int kMostThreads = 1024;
  if (typed.threads < 0 || typed.threads > kMostThreads) {
    throw InputError("--threads is {}; give a number from 1 to {}, or leave it out", typed.threads, kMostThreads);
  }
  JobOptions job{typed.model,
                 {},
                 checked(typed.criteria),
                 precision_named(command == "fix" && names_both(typed.precision) ? "fp16" : typed.precision),
                 typed.accumulate == "fp16",
                 device_named(typed.device),
                 typed.threads};
  job.exact = typed.exact;
  job.choices = plain_choices(typed, command);
  job.choices.beside_fp16 = command != "fix" && byte_part(typed.precision) != typed.precision;
  if (!typed.calibrator.empty()) {
    job.choices.calibrator = calibrator_named(typed.calibrator);
    if (!is_quantized(job.precision))
      throw InputError("--calibrator chooses the ranges of 8 bits; add --precision int8 or fp8");
  }
  apply_sample_flags(typed.samples, job);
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
          typed.custom_ops,
          typed.html,
          typed.load_outputs,
          typed.layer_info,
          typed.samples.script,
          gpu_number_in(typed.device),
          {typed.runtime, typed.bundle},
          typed.validate,
          typed.dump_outputs,
          bytes_named(typed.max_memory)};
}

}  // namespace

std::optional<Arguments> parse_arguments(std::vector<std::string> words) {
  Typed typed;
  CLI::App app("Finds why an ONNX model fails in FP16, and writes a mixed-precision model that passes.", "halfwise");
  app.set_version_flag("--version", version_text, "Show the version, and the back ends that were found");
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
