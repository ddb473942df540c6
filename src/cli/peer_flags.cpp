#include "cli/peer_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "samples/input_shapes.h"

namespace halfwise {
namespace {

using Words = std::vector<std::string>;

enum class Takes : uint8_t { kNothing, kOne, kList };

struct PeerFlag {
  std::string_view names;  // separated by spaces
  Takes takes;
  std::string_view ours = {};    // the flag that it becomes; if this and the advice are empty, it is ignored
  std::string_view advice = {};  // why it is refused
};

/// For the flags that Translator::apply knows by name.
constexpr std::string_view kSpecial = "?";

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows
constexpr PeerFlag kPeerFlags[] = {
    {"--fp16 --bf16 --int8 --fp8 --tf32 --noTF32 --validate --dumpOutput", Takes::kNothing, kSpecial},
    {"--onnx --layerPrecisions --layerOutputTypes --inputIOFormats --minShapes --optShapes --maxShapes", Takes::kOne,
     kSpecial},
    {"--input-shapes --load-inputs --load-input-data --layer-precisions", Takes::kList, kSpecial},
    {"--loadInputs --calibration_data", Takes::kOne, "--inputs"},
    {"--onnx_path", Takes::kOne, kSpecial},
    {"--output_path", Takes::kOne, "--output"},
    {"--low_precision_type", Takes::kOne, "--precision"},
    {"--op_types_to_exclude", Takes::kList, "--keep-fp32"},
    {"--op_types_to_include", Takes::kList, "--force-low"},
    {"--load-results", Takes::kOne, "--load-outputs"},
    {"--save-results", Takes::kOne, "--save-outputs"},
    {"--save-input-data", Takes::kOne, "--save-inputs"},
    {"--dumpProfile", Takes::kNothing, "--profile"},
    {"--trt --onnxrt --stronglyTyped --strongly-typed --useCudaGraph --noCudaGraph --useSpinWait --noSpinWait "
     "--noDataTransfers --includeDataTransfers --separateProfileRun --verbose -v -vv --fail-fast "
     "--infinities-compare-equal --keep_io_types",
     Takes::kNothing},
    {"--precisionConstraints --precision-constraints --workspace --memPoolSize --builderOptimizationLevel "
     "--profilingVerbosity --timingCacheFile --warmUp --duration --iterations --avgRuns --percentile --seed",
     Takes::kOne},
    {"--pool-limit", Takes::kList},
    {"--saveEngine --save-engine",
     Takes::kOne,
     {},
     "halfwise's engines are not TensorRT's. For TensorRT, write a model with `halfwise fix MODEL -o OUT.onnx` and "
     "build that; for halfwise's own engine, use `halfwise build MODEL -o ENGINE`"},
    {"--loadEngine",
     Takes::kOne,
     {},
     "halfwise cannot read TensorRT's engines. Give the ONNX file, with the engine's outputs as `halfwise explain "
     "MODEL --observed`; an engine from `halfwise build` goes in the model's place"},
    {"--best", Takes::kNothing, {}, "`halfwise fix` picks the fastest types that meet the tolerance"},
    {"--calib --calibration-cache",
     Takes::kOne,
     {},
     "halfwise reads no calibration cache; give real samples as --inputs"},
    {"--onnx-outputs --trt-outputs --markDebug",
     Takes::kList,
     {},
     "`halfwise explain` watches every tensor without changing a result, and `halfwise run --save-tensors '*'` saves "
     "them"},
    {"--postprocess --compare --compare-func-script --index-tolerance",
     Takes::kList,
     {},
     "use --metric, as in --metric top5=1, or a function as the metric in Python"},
    {"--exportOutput",
     Takes::kOne,
     {},
     "`halfwise run --save-outputs` writes .npz or Polygraphy's JSON, and --observed reads trtexec's file"},
    {"--exportLayerInfo --dumpLayerInfo --exportProfile --exportTimes",
     Takes::kOne,
     {},
     "`halfwise bench --profile --json FILE` lists halfwise's kernels, and `halfwise inspect --layer-info FILE` reads "
     "trtexec's layers"},
    {"--outputIOFormats", Takes::kOne, {}, "outputs keep the model's types; change those in the model"},
    {"--plugins --staticPlugins --dynamicPlugins",
     Takes::kOne,
     {},
     "halfwise cannot run TensorRT's plugins; --custom-ops loads a library for ONNX Runtime"},
    {"--trt-min-shapes --trt-opt-shapes --trt-max-shapes",
     Takes::kList,
     {},
     "`halfwise build` has --minShapes, --optShapes and --maxShapes, as in x:1x3x224x224"},
    {"--loadRefOutputs --accuracyThreshold --accuracyAlgorithm",
     Takes::kOne,
     {},
     "use `halfwise compare` with --load-outputs, and --atol or --metric"},
    {"--nodes_to_exclude --nodes_to_include",
     Takes::kList,
     {},
     "--keep-fp32 and --force-low take names with * for any text, and no regular expressions"},
    {"--data_max --init_max --max_depth_of_reduction",
     Takes::kOne,
     {},
     "`halfwise fix` measures the error in place of such rules; give --atol, and see --headroom"},
    {"--no-shape-check", Takes::kNothing, {}, "unequal shapes always fail; reshape the saved outputs"}};

const PeerFlag* find_peer_flag(const std::string& name) {
  const auto* found = std::ranges::find_if(
      kPeerFlags, [&](const PeerFlag& flag) { return std::ranges::count(split(flag.names, ' '), name) > 0; });
  return found == std::end(kPeerFlags) ? nullptr : found;
}

std::string flag_in(const std::string& word) { return word.starts_with('-') ? word.substr(0, word.find('=')) : ""; }

/// "x:[1,3]" as "x:1x3".
std::string shape_for_trtexec(const std::string& entry) {
  auto [name, sizes] = name_and_rest(entry);
  std::erase_if(sizes, [](char letter) { return std::string_view("[]() ").find(letter) != std::string_view::npos; });
  std::ranges::replace(sizes, ',', 'x');
  return fmt::format("{}:{}", name, sizes.empty() ? "scalar" : sizes);
}

class Translator {
 public:
  explicit Translator(Words words) : words_(std::move(words)) {
    for (const std::string& word : words_) flags_.insert(flag_in(word));
  }

  Translation run() {
    choose_command();
    for (size_t at = 0; at < words_.size();) {
      const std::string& word = words_[at++];
      const std::string name = flag_in(word);
      const PeerFlag* flag = name.empty() || is_ours(name) ? nullptr : find_peer_flag(name);
      if (flag == nullptr) {
        result_.words.push_back(word);
        continue;
      }
      if (!flag->advice.empty()) throw InputError("there is no {}: {}", name, flag->advice);
      Words values = name == word ? Words() : Words{word.substr(name.size() + 1)};
      while (at < words_.size() && !words_[at].starts_with('-') &&
             (flag->takes == Takes::kList || (flag->takes == Takes::kOne && values.empty())))
        values.push_back(words_[at++]);
      if (flag->takes != Takes::kNothing && values.empty())
        throw InputError("{} needs a value; see `halfwise {} --help`", name, command_);
      result_.changed = true;
      apply(name, *flag, values);
    }
    if (!precisions_.empty()) add("--precision", fmt::to_string(fmt::join(precisions_, ",")));
    if (precisions_.empty() && has({"--tf32"}) && !has({"--precision"})) add("--precision", "tf32");
    result_.words.insert(result_.words.begin(), model_.begin(), model_.end());
    if (!command_.empty()) result_.words.insert(result_.words.begin(), command_);
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool has(std::initializer_list<const char*> names) const {
    return std::ranges::any_of(names, [this](const char* name) { return flags_.contains(name); });
  }

  [[nodiscard]] bool has_inputs() const {
    return has({"--inputs", "--load-inputs", "--load-input-data", "--data-loader-script"});
  }

  /// Flags that a peer has too, on the commands where they are our own.
  [[nodiscard]] bool is_ours(const std::string& name) const {
    if (name.ends_with("Shapes")) return command_ == "build" || (command_ == "fix" && name == "--maxShapes");
    return (name == "--noTF32" && (command_ == "verify" || command_ == "fix")) ||
           (name == "--validate" && command_ == "run");
  }

  void choose_command() {
    if (!words_.empty() && !words_[0].starts_with('-')) {
      command_ = words_[0];
      words_.erase(words_.begin());
    }
    const std::string given = command_;
    if (command_ == "debug")
      throw InputError(
          "there is no `debug`: `halfwise fix` does the job of `debug precision`, and `halfwise explain --repro DIR "
          "--check COMMAND` that of `debug reduce`");
    if (command_ == "convert")
      throw InputError(
          "there is no `convert`: `halfwise fix` writes a mixed-precision model, and `halfwise build` an engine of its "
          "own");
    if (command_ == "inspect" && words_.size() > 1 && words_[0] == "model" && !words_[1].starts_with('-'))
      words_.erase(words_.begin());
    if (command_.empty() && has({"--onnx_path"})) command_ = "fix";
    if (command_.empty() && has({"--onnx"}))
      command_ = has({"--dumpOutput", "--loadInputs"}) && !has({"--dumpProfile"}) ? "run" : "bench";
    const bool judges = has({"--atol", "--rtol", "--check-error-stat", "--load-outputs", "--load-results"}) ||
                        (has({"--trt"}) && has({"--onnxrt"}));
    if (command_ == "run" && judges) command_ = "compare";
    result_.changed = command_ != given;
  }

  void add(std::string_view flag, const std::string& value) {
    result_.words.insert(result_.words.end(), {std::string(flag), value});
  }

  /// An entry for all layers in 16 bits says nothing new, and any other entry beats it.
  void add_layer_types(const Words& entries, bool of_outputs) {
    for (const std::string& entry : entries) {
      const auto [name, type] = name_and_rest(entry);
      const bool wide = type.find("32") != std::string::npos;
      if (name.empty() || (!wide && type.find("16") == std::string::npos))
        throw InputError("cannot read the layer type '{}'; write it as in name:fp32, with fp32, fp16 or bf16", entry);
      if (!type.starts_with("int") && (wide || (!of_outputs && name != "*")))
        add(wide ? "--keep-fp32" : "--force-low", name);
    }
  }

  void add_input_types(const std::string& formats) {
    Words types;
    for (const std::string& entry : split(formats, ',')) {
      const auto [type, layout] = name_and_rest(entry);
      if (layout != "chw")
        throw InputError(
            "halfwise takes inputs only in the model's own layout, chw, and not as '{}'; leave out --inputIOFormats",
            entry);
      types.push_back(type.empty() ? "fp32" : type);
    }
    if (formats.find("16") == std::string::npos) return result_.ignored.push_back({"--inputIOFormats"});
    add("--input-types", fmt::to_string(fmt::join(types, ",")));
  }

  void apply(const std::string& name, const PeerFlag& flag, Words values) {
    if (flag.ours != kSpecial) {
      if (flag.ours.empty()) return result_.ignored.push_back(name);
      if (values.empty()) result_.words.emplace_back(flag.ours);
      for (const std::string& value : values) add(flag.ours, value);
    } else if (name == "--fp16" || name == "--bf16" || name == "--int8" || name == "--fp8") {
      precisions_.push_back(name.substr(2));
    } else if (name.starts_with("--onnx")) {
      model_ = values;
    } else if (name.starts_with("--load-input")) {
      for (const std::string& value : values) add("--inputs", value);
    } else if (name == "--input-shapes" && !has_inputs()) {
      std::ranges::transform(values, values.begin(), shape_for_trtexec);
      add("--shapes", fmt::to_string(fmt::join(values, ",")));
    } else if (name == "--optShapes" && !has({"--shapes"}) && !has_inputs()) {
      add("--shapes", values[0]);
    } else if (name.starts_with("--layer")) {
      add_layer_types(flag.takes == Takes::kList ? values : split(values[0], ','), name == "--layerOutputTypes");
    } else if (name == "--inputIOFormats") {
      add_input_types(values[0]);
    } else if (name == "--dumpOutput" && command_ == "run") {
      result_.words.emplace_back("--dump-outputs");
    } else if (name != "--tf32") {
      result_.ignored.push_back(name);
    }
  }

  Words words_;
  std::set<std::string> flags_;
  std::string command_;
  Words model_;
  Words precisions_;
  Translation result_;
};

}  // namespace

Translation translate_peer_flags(const std::vector<std::string>& words) { return Translator(words).run(); }

}  // namespace halfwise
