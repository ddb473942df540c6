#include "report/next_step.h"

#include <fmt/format.h>

#include "base/text.h"
#include "search/weak_typing.h"

namespace halfwise {
namespace {

/// A CUDA graph is left as a comment, since `session.run` gives stale results with it.
std::string on_cuda_provider(const FixResult& result) {
  const SpeedEstimate speed = result.speed.value_or(SpeedEstimate());
  std::vector<std::string_view> options;
  if (result.needs_no_tf32()) options.emplace_back(R"("use_tf32": 0)");
  if (speed.prefer_nhwc) options.emplace_back(R"("prefer_nhwc": 1)");
  return fmt::format(
      "\nNext, run it with ONNX Runtime's CUDA provider; its CPU provider hides 16-bit error:\n"
      "  options = {{{}}}\n{}"
      "  session = onnxruntime.InferenceSession({:?}, providers=[(\"CUDAExecutionProvider\", options)])\n",
      fmt::join(options, ", "),
      speed.cuda_graph
          ? "  # options[\"enable_cuda_graph\"] = 1  # faster, with fixed shapes and session.run_with_iobinding\n"
          : "",
      result.file_name());
}

/// From trtexec's documented flags. Strong typing makes it obey the file's types; it is opt-in in 10 and always on
/// in 11.
std::string on_tensorrt(const FixResult& result) {
  const Runtime& runtime = result.request.target.runtime();
  const std::string path = result.file_name();
  std::string text;
  if (runtime.typing != Runtime::Typing::kWeak) {
    text = fmt::format("\nNext, build it with TensorRT 10 or later:\n  trtexec {} --stronglyTyped",
                       shell_word("--onnx=" + path));
    for (const std::string& flag : trtexec_flags(result.build_inputs, result.needs_no_tf32()))
      text += " " + shell_word(flag);
    text += "\n";
    for (const InputSummary& input : result.build_inputs) {
      if (input.dynamic && input.name.find(',') != std::string::npos)
        text += fmt::format("First rename the input '{}': trtexec cannot be given a name with a comma.\n", input.name);
    }
    if (std::ranges::any_of(result.build_inputs, &InputSummary::dynamic))
      text += "That engine takes only the shapes that were checked. For larger ones, give `fix` --maxShapes.\n";
  }
  if (result.weak_files.empty()) return text;
  return text +
         fmt::format(
             "{} {} with each layer's precision:\n  sh {}\nFor the builder's API, the same plan is in {}.\n",
             text.empty() ? "\nThis TensorRT has no strong typing. Next, build" : "Or, without strong typing, build",
             result.weak_files[0].string(), shell_word(result.weak_files[1].string()), result.weak_files[2].string());
}

}  // namespace

std::string next_step(const FixResult& result) {
  const std::string_view runtime = result.request.target.runtime().name;
  if (runtime == "webgpu") return "\nNext, run it with ONNX Runtime's WebGPU provider, on a GPU that has shader-f16.\n";
  if (runtime == "onnxruntime") return on_cuda_provider(result);
  return runtime == "tensorrt" ? on_tensorrt(result) : "";
}

}  // namespace halfwise
