#include "cli/flags.h"

#include "cli/value_grammars.h"
#include "judge/output_error.h"
#include "tensor/calibration_histogram.h"

namespace halfwise {
namespace {

using enum Command;

constexpr const char* kUngrouped = "Options";
constexpr const char* kKeepHelp = "An operator, a name with *, or both: 'Softmax:/decoder/*'";
constexpr const char* kForceHelp = "Likewise, for nodes that must be 16-bit";

/// Adds flags to one group of a command's help.
struct Group {
  std::vector<Flag>& flags;
  const char* title;

  void add(const char* names, Flag::Field field, const char* type_name, const char* help) const {
    flags.push_back({names, std::move(field), type_name, help, title});
  }
  void add_list(const char* names, Flag::Field field, const char* type_name, const char* help) const {
    flags.push_back({names, std::move(field), type_name, help, title, true});
  }
};

/// `names` are in the order of the enum.
template <class Enum, class Target>
TextField choice_of(Target& target, const std::vector<std::string>& names) {
  constexpr bool kIsList = std::is_same_v<Target, std::vector<Enum>>;
  const auto take = [&target, names](const std::string& name) {
    const auto value = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
    if constexpr (kIsList) {
      target.push_back(value);
    } else {
      target = value;
    }
  };
  return {take, names, kIsList};
}

TextField columns_in(Columns& columns) {
  return {[&columns](const std::string& text) { columns = parse_columns(text); }};
}

void add_samples(std::vector<Flag>& flags, Command command, Options& options) {
  const Group samples{flags, "Samples (random ones by default)"};
  samples.add("--inputs", &options.inputs, "PATH",
              "An .npz, .npy, Polygraphy JSON, image or WAV, a folder of them, ONNX test data, or name:file.bin");
  samples.add("--data-loader-script", &options.data_loader_script, "FILE[:FUNCTION]",
              "Python whose load_data() yields dicts of arrays");
  samples.add("--prompts", &options.prompts, "FILE", "Text for a language model or an encoder, a prompt on each line");
  samples.add("--tokenizer", &options.tokenizer, "FILE", "For those; by default the tokenizer.json beside MODEL");
  samples.add("--save-inputs", &options.save_inputs, "PATH",
              "Also write the samples, as Polygraphy's .json or as .npz");
  if (command != kBuild)
    samples.add("--shapes", &options.shapes, "SHAPES",
                "Of random inputs, images, WAV and raw files, as in image:1x3x224x224");
  samples.add("--val-range", &options.val_range, "RANGE", "Of random inputs, as in [0,1] or image:[0,255]");

  ImageOptions& given = options.images;
  const Group images{flags, "Images (each value is (pixel - mean) / std)"};
  images.add_list("--mean", &given.mean, "X[,X,X]", "In the model's order of channels");
  images.add_list("--std", &given.deviation, "X[,X,X]", "Likewise");
  images.add("--white", &given.white, "X",
             "The largest pixel: 1, or 255 if a mean or std is above 1 or the input is an integer");
  images.add("--bgr", &given.bgr, "", "The model takes blue first");
  images.add("--resize", choice_of<ImageOptions::Resize>(given.resize, {"stretch", "crop", "letterbox"}), "NAME",
             "stretch (the default), crop or letterbox");
}

void add_criteria(std::vector<Flag>& flags, Criteria& criteria) {
  const auto add_statistic = [&criteria](const std::string& text) { parse_statistic(text, criteria.statistic); };
  const Group tolerance{flags, "Tolerance (X, or OUTPUT:X with any *; each may be repeated)"};
  tolerance.add("--atol", &criteria.atol, "X",
                "The absolute error allowed; by default 1% of the ordinary range of each output or column");
  tolerance.add("--rtol", &criteria.rtol, "X", "The relative error allowed, where that is more; 1e-5 by default");
  tolerance.add("--check-error-stat", TextField{add_statistic, {}, true}, "NAME",
                "elemwise (the default), max, mean, median or quantile");
  tolerance.add("--error-quantile", &criteria.quantile, "X", "For that statistic; 0.99 by default");

  Group{flags, "State"}.add(
      "--feedback", &criteria.feedback, "OUTPUT:INPUT",
      "What is fed back, as in 'present.*:past.*', or none; by default the pairs that their names make evident");

  const auto add_metric = [&criteria](const std::string& text) { criteria.metrics.push_back(parse_metric(text)); };
  const Group metric{flags, "Metrics"};
  metric.add("--metric", TextField{add_metric, {}, true}, "[OUTPUT:]NAME=LEAST",
             "cosine, psnr, top1, top5, iou, map50 or map; or kl, with the most to allow");
  metric.add("--labels", &criteria.labels, "PATH",
             "An .npz for each sample; LEAST is then the part of FP32's score to keep");
  metric.add("--class-axis", &criteria.class_axis, "N", "The axis of classes, or of a detector's columns");
  metric.add("--mask-threshold", &criteria.mask_threshold, "X", "Where iou cuts a mask; 0.5 for probabilities, else 0");

  using Format = DetectionFormat;
  Format& format = criteria.detections;
  const Group detection{flags, "Detections (OUTPUT, or its columns as in 'head[0:4]')"};
  detection.add("--boxes", columns_in(format.boxes), "OUTPUT", "The boxes");
  detection.add("--scores", columns_in(format.scores), "OUTPUT", "A score for each class, or one for each box");
  detection.add("--classes", columns_in(format.classes), "OUTPUT", "The class of each box, if it has one score");
  detection.add("--objectness", columns_in(format.objectness), "OUTPUT", "A factor of the scores");
  detection.add("--box-format", choice_of<Format::Box>(format.box, {"xyxy", "xywh", "cxcywh"}), "NAME",
                "xyxy (the default), xywh or cxcywh");
  detection.add("--score-format", choice_of<Format::Score>(format.score, {"probability", "sigmoid", "softmax"}), "NAME",
                "probability (the default), or logits for sigmoid or softmax");
  detection.add("--background", choice_of<Format::Background>(format.background, {"none", "first", "last"}), "NAME",
                "Which class is no object: none (the default), first or last");
  detection.add("--score-threshold", &format.threshold, "X",
                "From which FP32's detections are objects; 0.5 by default");
  detection.add("--nms-iou", &format.nms_iou, "X", "Suppress boxes that overlap a better one by more");
}

void add_fix(std::vector<Flag>& flags, Options& options) {
  Group{flags, kUngrouped}.add("-o,--output", &options.output, "FILE", "The ONNX file to write");
  const Group target{flags, "Target"};
  target.add("--target", &options.target, "NAME[:VERSION]",
             "tensorrt, onnxruntime, webgpu or halfwise; by default for both of the first two");
  target.add("--gpu", &options.gpu, "NAME", "Such as t4, a100 or orin; by default this machine's, or an h100");
  target.add(
      "--provider", &options.provider, "NAME",
      "The provider of ONNX Runtime to check and time plans on, or none; by default the target's, if it runs here");
  target.add("--trtexec", &options.trtexec, "PROGRAM",
             "To check and time plans for TensorRT with, or none; by default the one on the path");
  target.add("--noTF32", &options.no_tf32, "", "Plan for a runtime whose TF32 you turn off");
  target.add("--opset", &options.opset, "N", "The opset to write; by default it is raised only as repairs need");

  const Group safety{flags, "Safety"};
  safety.add("--margin", &options.margin, "X",
             "The factor to stay below the limit by; by default from the samples' spread");
  safety.add("--headroom", &options.headroom, "X", "The factor to stay below overflow by; 2 by default");
  safety.add("--maxShapes", &options.max_shapes, "SHAPES", "Also hold at these shapes, as in image:1x3x1024x1024");
  safety.add("--samples-only", &options.samples_only, "",
             "Do not also plan for silent, quiet, padded or larger inputs");
  safety.add("--random-samples", &options.random_samples, "", "Go on without --inputs, though that proves little");
  safety.add("--observed,--load-outputs", &options.observed, "PATH", "A deployment's outputs, to size the margin by");
  safety.add("--observed-model", &options.observed_model, "FILE",
             "The file that gave them; by default MODEL in plain --precision");
  safety.add("--check", &options.check, "COMMAND", "A shell command that must pass too, with {model} for the file");

  const Group plan{flags, "Plan"};
  plan.add("--keep-fp32", &options.keep_fp32, "PATTERN", kKeepHelp);
  plan.add("--force-low", &options.force_low, "PATTERN", kForceHelp);
  plan.add("--round-weights", &options.round_weights, "", "Fit the rounding of weights to the samples");
  plan.add("--no-repair", &options.no_repair, "", "Choose types only, and leave the graph as it is");
  plan.add("--time-limit", &options.time_limit, "SECONDS",
           "End the search then, with the best plan that has passed, if one has");
  plan.add("--save-plan", &options.save_plan, "FILE", "Also write the plan, as JSON that can be edited");
  plan.add("--plan", &options.plan, "FILE", "Apply and check a saved plan, in place of a search");

  const Group ports{flags, "Types of the inputs and outputs (fp16, bf16 or fp32; by default as they are)"};
  ports.add_list("--input-types", &options.input_types, "TYPES",
                 "In order, one for all, or by name, as in 'past.*:fp16'");
  ports.add_list("--output-types", &options.output_types, "TYPES", "Likewise");
  ports.add("--state-type", &options.state_type, "TYPE", "Of all that is fed back");
}

void add_own_flags(std::vector<Flag>& flags, Command command, Options& options) {
  const Group own{flags, kUngrouped};
  const Group runtime{flags, "Runtime"};
  const Group range{flags, "Shapes, as in image:1x3x224x224,mask:1x224 (by default those of --inputs)"};
  switch (command) {
    case kFix: add_fix(flags, options); break;
    case kExplain:
      own.add("other", &options.other, "OTHER", "A second ONNX file, which is run in its own types");
      own.add("--observed,--load-outputs", &options.observed, "PATH",
              "A deployment's outputs: .npz, or Polygraphy's or trtexec's JSON");
      own.add("--observed-inputs", &options.observed_inputs, "PATH", "The inputs that the deployment really gets");
      own.add("--repro", &options.repro, "DIR", "Write the smallest model and input that show the first cause");
      own.add("--check", &options.check, "COMMAND",
              "Shrink for --repro while this command fails on {model} and {inputs}");
      break;
    case kCompare:
      own.add("other", &options.other, "OTHER", "A second ONNX file or an engine, which is run in its own types");
      own.add("--load-outputs", &options.load_outputs, "PATH",
              "Saved outputs to take as the reference. MODEL and OTHER may be such files too");
      break;
    case kVerify:
      own.add("other", &options.other, "OTHER", "The ONNX file to run; by default MODEL");
      own.add("--repro", &options.repro, "DIR", "Write the smallest model and input that show the first cause");
      runtime.add("--trtexec", &options.trtexec, "PROGRAM", "By default the one on the path");
      runtime.add("--provider", &options.provider, "NAME", "Use ONNX Runtime, as with CUDAExecutionProvider");
      runtime.add("--noTF32", &options.no_tf32, "", "Turn off the runtime's TF32");
      runtime.add("--bundle", &options.bundle, "DIR",
                  "Write a folder to run on another machine; once it has run, judge it");
      break;
    case kRun:
      own.add("--save-outputs", &options.save_outputs, "PATH",
              "Polygraphy's .json; or an .npz file, or a folder if there are several samples");
      own.add("--save-tensors", &options.save_tensors, "PATTERN",
              "Save the inner tensors that match too; * is any text");
      own.add("--dump-outputs", &options.dump_outputs, "", "Print the last sample's values");
      own.add("--validate", &options.validate, "", "Fail if an output has NaN or an infinity");
      break;
    case kBuild:
      own.add("-o,--output", &options.output, "FILE", "The engine to write");
      range.add("--minShapes", &options.min_shapes, "SHAPES", "The smallest that the engine serves");
      range.add("--optShapes,--shapes", &options.shapes, "SHAPES", "Those to tune for");
      range.add("--maxShapes", &options.max_shapes, "SHAPES", "The largest");
      break;
    case kBench:
      own.add("--profile", &options.profile, "", "Also list each kernel: its time, its types and its nodes");
      break;
    case kInspect:
      own.add("--tensor", &options.tensor, "NAME", "Show one tensor's range and error on --inputs instead");
      own.add("--layer-info", &options.layer_info, "FILE",
              "List the nodes that TensorRT ran in another precision, by trtexec's --exportLayerInfo");
      own.add("--plan", &options.plan, "FILE", "For --layer-info, the plan whose types were asked for");
      break;
  }
}

}  // namespace

std::string Flag::keyword() const {
  const size_t start = names.find("--") == std::string::npos ? 0 : names.find("--") + 2;
  std::string result;
  for (const char letter : names.substr(start, names.find(',', start) - start)) {
    if (letter == '-' || (std::isupper(letter) != 0 && result.find('_') == std::string::npos)) result += '_';
    if (letter != '-') result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

std::vector<Flag> session_flags(Command command, Options& options) {
  std::vector<Flag> flags;
  const Group machine{flags, kUngrouped};
  machine.add("model", &options.model, "MODEL",
              command == kRun || command == kBench ? "The ONNX file, or an engine" : "The ONNX file");
  machine.add("--custom-ops", &options.custom_ops, "LIB", "A library of operators for ONNX Runtime");
  machine.add("--device", &options.device, "NAME", "auto (a GPU if there is one), cpu, cuda, or a GPU's number");
  machine.add("--threads", &options.threads, "N", "CPU threads; all cores by default");
  machine.add("--max-memory", &options.max_memory, "SIZE",
              "The most that tensors may take, as in 8G; by default this machine's memory");
  add_samples(flags, command, options);
  if (judges(command)) add_criteria(flags, options.criteria);
  return flags;
}

std::vector<Flag> command_flags(Command command, Options& options) {
  std::vector<Flag> flags;
  const Group all{flags, kUngrouped};
  all.add_list("--precision",
               choice_of<Precision>(options.precision, {"fp16", "bf16", "tf32", "int8", "fp8", "int4", "int8-weights"}),
               "NAME",
               "fp16, bf16, tf32, int8 or fp8; int8,fp16 or fp8,fp16; for fix also fp16,bf16, int4 or int8-weights");
  all.add("--calibrator", choice_of<Calibrator>(options.calibrator, {kCalibratorNames.begin(), kCalibratorNames.end()}),
          "NAME", "For 8 bits, choose every range by max, percentile, entropy, mse or extended");
  all.add("--accumulate", choice_of<Accumulate>(options.accumulate, {"fp32", "fp16"}), "NAME",
          "What FP16 nodes sum in: fp32 or fp16. By default fp32, but fix plans for both on TensorRT");
  all.add("--exact", &options.exact, "",
          "On a GPU, make every rounding and fuse less; fix, explain and compare do so anyway");
  all.add("--json", &options.json, "FILE", "Also write the result as JSON");
  all.add("--html", &options.html, "FILE", "Also write it as one page to look at");
  if (command == kExplain || command == kCompare || command == kRun)
    all.add("--target", &options.target, "NAME",
            "Round as the kernels of onnxruntime or webgpu do, or as tensorrt's parser does");
  add_own_flags(flags, command, options);
  if (command == kFix || command == kVerify || command == kInspect) return flags;

  const Group changes{flags, "Changes to plain --precision"};
  changes.add("--keep-fp32", &options.keep_fp32, "PATTERN", kKeepHelp);
  changes.add("--force-low", &options.force_low, "PATTERN", kForceHelp);
  changes.add_list("--input-types", &options.input_types, "TYPES",
                   "How the inputs arrive: in order, one for all, or by name, as in fp16,int32 or 'past.*:fp16'");
  return flags;
}

}  // namespace halfwise
