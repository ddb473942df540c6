#include "executors/bundle.h"

#include <fmt/format.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/shell.h"
#include "base/text.h"
#include "base/text_template.h"
#include "executors/trtexec_flags.h"
#include "graph/onnx_file.h"
#include "rewrite/widen.h"
#include "samples/npz.h"
#include "scripts/onnxruntime_launcher.h"
#include "scripts/onnxruntime_runner.h"
#include "scripts/trtexec_runner.h"

namespace halfwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBundleHeader = "halfwise-bundle 1 ";

/// TensorRT 8 has no int64, and takes floats as FP32.
DType old_trtexec_type(DType type) { return type == DType::kI64 ? DType::kI32 : widened(type); }

std::string_view raw_bytes(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

std::string run_name(size_t sample) { return fmt::format("run-{:05}", sample); }

}  // namespace

Bundle::Bundle(fs::path folder, const fs::path& file, const Model& deployed, const std::vector<Port>& inputs,
               const std::vector<Sample>& samples, RuntimeChoice runtime)
    : folder_(std::move(folder)),
      file_(map_file(file, "the model")),
      deployed_(deployed),
      inputs_(inputs),
      samples_(samples),
      runtime_(std::move(runtime)) {}

std::string Bundle::fingerprint() const {
  std::string all = digest(file_.text());
  for_each_graph(deployed_.graph, [&](const Graph& graph) {
    for (const Weight& weight : graph.weights) all += digest(raw_bytes(weight.tensor));
  });
  for (const Sample& sample : samples_) {
    for (const Tensor& input : sample.inputs) all += digest(raw_bytes(input)) + to_string(input.shape());
  }
  return fmt::format("{}{}\n", kBundleHeader, digest(all));
}

bool Bundle::has_outputs() const {
  if (!fs::exists(outputs() / "runtime")) return false;
  if (map_file(folder_ / "contents", "the bundle's list").text() == fingerprint()) return true;
  throw InputError(
      "the outputs in '{}' are of another model or other samples; give those that it was made for, or name a new "
      "folder",
      folder_.string());
}

std::string Bundle::runtime_name() const {
  return split(map_file(outputs() / "runtime", "the runtime's name").text(), '\n')[0];
}

std::string Bundle::trtexec_script() const {
  const std::optional<Precision> weak = runtime_.weak_typing;
  const bool has_weak = weak && weak != Precision::kTf32;
  const std::string program =
      runtime_.trtexec.find('/') != std::string::npos ? fs::absolute(runtime_.trtexec).string() : runtime_.trtexec;
  std::string runs;

  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    std::vector<std::string> flags =
        trtexec_flags(summarize_inputs(inputs_, sample == 0 ? samples_ : std::vector{samples_[sample]}),
                      sample == 0 && runtime_.no_tf32);
    std::ranges::transform(flags, flags.begin(), shell_word);
    std::vector<std::string> files;
    for (const Port& input : inputs_) {
      const DType type = std::ranges::find(deployed_.graph.inputs, input.name, &Port::name)->dtype;
      files.push_back(
          shell_word(fmt::format("{}:inputs/{}-{}.bin", trtexec_name(input.name), run_name(sample), files.size())) +
          (old_trtexec_type(type) == type ? "" : "$old"));
    }
    if (!files.empty()) flags.push_back(fmt::format("--loadInputs={}", fmt::join(files, ",")));
    runs += fmt::format("run {} {} --exportOutput=outputs/{}.json\n",
                        sample == 0 ? "--onnx=model.onnx --saveEngine=model.trt $typing" : "--loadEngine=model.trt",
                        fmt::join(flags, " "), run_name(sample));
  }
  return fill_template(scripts::trtexec_runner,
                       {{"@PROGRAM@", shell_word(program.empty() ? "trtexec" : program)},
                        {"@FALLBACK@", program.empty() ? "/usr/src/tensorrt/bin/trtexec" : "$trtexec"},
                        {"@WEAK_TYPING@", has_weak ? (weak == Precision::kBf16 ? "--bf16" : "--fp16") : ""},
                        {"@OLD_TYPING@", has_half_types(deployed_) ? "--fp16" : ""},
                        {"@RUNS@", runs},
                        {"@NO_TF32@", runtime_.no_tf32 ? "--noTF32" : ""}});
}

void Bundle::write(const std::function<void(const fs::path&)>& check) const {
  if (fs::exists(folder_) && !fs::is_empty(folder_) && !fs::exists(folder_ / "contents"))
    throw InputError("'{}' holds other files than a bundle's; name a new folder", folder_.string());
  make_folder(folder_);
  check(folder_ / "model.onnx");
  write_file(folder_ / "contents", fingerprint());
  fs::remove_all(folder_ / "inputs");
  make_folder(folder_ / "inputs");
  if (deployed_.data_files.empty()) {
    write_file(folder_ / "model.onnx", file_.text());
  } else {
    save_model(deployed_, folder_ / "model.onnx");
  }
  std::vector<ArraySet> sets = as_array_sets(samples_, inputs_);
  for (size_t sample = 0; sample < sets.size(); ++sample) {
    const fs::path stem = folder_ / "inputs" / run_name(sample);
    for (size_t index = 0; index < sets[sample].arrays.size(); ++index) {
      auto& [name, tensor] = sets[sample].arrays[index];
      tensor = tensor.converted(std::ranges::find(deployed_.graph.inputs, name, &Port::name)->dtype);
      if (!runtime_.provider.empty()) continue;
      const std::string file = fmt::format("{}-{}.bin", stem.string(), index);
      write_file(file, raw_bytes(tensor));
      if (const DType old = old_trtexec_type(tensor.dtype()); old != tensor.dtype())
        write_file(file + ".old", raw_bytes(tensor.converted(old)));
    }
    if (!runtime_.provider.empty()) save_npz(sets[sample].arrays, stem.string() + ".npz");
  }
  if (runtime_.provider.empty()) return write_file(script(), trtexec_script());
  write_file(folder_ / "run.py", scripts::onnxruntime_runner);
  write_file(script(), fill_template(scripts::onnxruntime_launcher, {{"@PROVIDER@", shell_word(runtime_.provider)},
                                                                     {"@USE_TF32@", runtime_.no_tf32 ? "0" : "1"}}));
}

}  // namespace halfwise
