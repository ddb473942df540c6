#include "commands/verify.h"

#include "base/shell.h"
#include "base/text.h"
#include "commands/overwrite_guard.h"
#include "executors/bundle.h"
#include "measure/recorded_outputs.h"
#include "rewrite/widen.h"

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

Verification verify(const Session& session, const Options& options, const std::optional<LoadedFile>& other) {
  const std::filesystem::path& file = (other ? options.other : options.model).path;
  const Model& deployed = other ? other->model : session.model();
  require_same_inputs(session.model(), deployed);
  session.judge().require_no_nan();
  session.check_noise();

  const TemporaryFolder scratch;
  const Bundle bundle(options.bundle.empty() ? scratch.path() : options.bundle, file, deployed,
                      session.model().graph.inputs, session.samples(),
                      {options.trtexec, options.provider, options.no_tf32, main_precision(options)});
  Verification result{options.bundle, {}, {}, {}};
  if (!bundle.has_outputs()) {
    bundle.write(std::bind_front(check_destination, std::cref(options)));
    if (!options.bundle.empty()) return result;
    const std::string_view runtime = options.provider.empty() ? "trtexec" : "ONNX Runtime";
    session.monitor.step(fmt::format("running {}", runtime));
    if (run_shell("sh " + shell_word(bundle.script().string()), runtime) != 0) {
      throw InputError(
          "{} did not run the model, as it says above; see --trtexec and --provider, or use --bundle DIR to run it on "
          "another machine",
          runtime);
    }
  }

  const Data recorded{{bundle.outputs()}};
  const Outputs outputs = outputs_in(load_recording(recorded, session.samples()), session, recorded.name());
  for (const std::vector<Tensor>& run : outputs) {
    const auto missing = std::ranges::find(run, DType::kUndefined, &Tensor::dtype);
    if (missing != run.end())
      throw InputError("the runtime gave no output '{}'; verify a model with the same outputs",
                       session.model().graph.outputs[missing - run.begin()].name);
  }
  result.comparison = {file.string(), session.evaluate(outputs), false};
  result.comparison->verdict.coverage.executor.elsewhere = "run by " + bundle.runtime_name();
  result.warnings = warnings_on(bundle.runtime_name(), deployed);
  result.comparison->verdict.require_evidence();
  if (result.passed()) return result;
  Options observed = options;
  observed.precision.clear();
  observed.observed = recorded;
  try {
    result.explanation = explain(session, observed, other);
  } catch (const InputError& error) {
    result.warnings.push_back(fmt::format("The failure cannot be explained: {}.", error.what()));
  }
  return result;
}

}  // namespace halfwise
