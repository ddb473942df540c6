#include "commands/verify.h"

#include "base/shell.h"
#include "base/text.h"
#include "measure/recorded_outputs.h"

namespace halfwise {
namespace {

void require_same_inputs(const Model& model, const Model& deployed) {
  if (std::ranges::is_permutation(model.graph.inputs, deployed.graph.inputs, {}, &Port::name, &Port::name)) return;
  throw InputError("the two models do not have the same inputs; verify a model that was made from the first");
}

std::vector<std::string> warnings_on(const std::string& runtime, const Model& deployed) {
  if (!has_half_types(deployed)) return {};
  if (runtime.find("CPUExecutionProvider") != std::string::npos)
    return {"ONNX Runtime's CPU provider computes most FP16 nodes in FP32, so a pass here says little of a GPU."};
  if (runtime.find("--fp16") != std::string::npos)
    return {
        "This run was weakly typed, so TensorRT chose each layer's precision itself. `halfwise fix --target "
        "tensorrt:8` writes flags that bind it."};
  return {};
}

}  // namespace

Verification verify(const JobOptions& options, const std::filesystem::path& other, const VerifyOptions& how) {
  if (!how.runtime.provider.empty() && (options.precision || !how.runtime.trtexec.empty()))
    throw InputError(
        "--provider runs the file in its own types under ONNX Runtime; leave out --precision and --trtexec");
  if (is_quantized(options.precision))
    throw InputError(
        "a runtime needs a file with the scales in it; write one with `halfwise fix --precision int8` or fp8, and "
        "verify that");
  const Job job(options);
  const std::filesystem::path file = other.empty() ? options.model : other;
  const Model deployed = other.empty() ? job.model : load_runnable_model(other);
  protect_data(options, deployed);
  require_same_inputs(job.model, deployed);
  Reference reference(job);
  reference.require_no_nan();
  reference.check_noise();

  const TemporaryFolder scratch;
  const Bundle bundle(how.bundle.empty() ? scratch.path() : how.bundle, job, file, deployed, how.runtime);
  Verification result{how.bundle, {}, {}, {}};
  if (!bundle.has_outputs()) {
    bundle.write();
    if (!how.bundle.empty()) return result;
    const std::string_view runtime = how.runtime.provider.empty() ? "trtexec" : "ONNX Runtime";
    options.progress(fmt::format("running {}", runtime));
    if (run_shell("sh " + shell_word(bundle.script().string()), runtime) != 0) {
      throw InputError(
          "{} did not run the model, as it says above; see --trtexec and --provider, or use --bundle DIR to run it on "
          "another machine",
          runtime);
    }
  }

  const Outputs outputs = outputs_in(load_recording(bundle.outputs(), job.samples), reference, bundle.outputs());
  for (const std::vector<Tensor>& run : outputs) {
    const auto missing = std::ranges::find(run, DType::kUndefined, &Tensor::dtype);
    if (missing != run.end())
      throw InputError("the runtime gave no output '{}'; verify a model with the same outputs",
                       job.model.graph.outputs[missing - run.begin()].name);
  }
  result.comparison = {file.string(), reference.judge(outputs), false};
  result.comparison->verdict.coverage.elsewhere = "run by " + bundle.runtime_name();
  result.warnings = warnings_on(bundle.runtime_name(), deployed);
  result.comparison->verdict.require_evidence();
  if (result.passed()) return result;
  JobOptions quiet = options;
  quiet.precision.reset();
  quiet.save_inputs.clear();
  quiet.warn = [](const std::string&) {};
  try {
    result.explanation = explain(quiet, {other, bundle.outputs(), {}, {}, {}});
  } catch (const InputError& error) {
    result.warnings.push_back(fmt::format("The failure cannot be explained: {}.", error.what()));
  }
  return result;
}

}  // namespace halfwise
