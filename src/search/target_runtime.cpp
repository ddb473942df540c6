#include "search/target_runtime.h"

#include "executors/onnxruntime_executor.h"

namespace halfwise {
namespace {

/// Empty if the file is not meant for one of ONNX Runtime's.
std::string provider_of(const Target& target) {
  if (target.table() == nullptr) return "";
  return target.table()->target == "webgpu" ? "WebGpuExecutionProvider" : "CUDAExecutionProvider";
}

}  // namespace

std::unique_ptr<Executor> open_target_runtime(const FixRequest& request, const Devices& devices, bool use_tf32) {
  const bool is_named = !request.provider.empty();
  const std::string provider = is_named ? request.provider : provider_of(request.target);
  if (provider.empty() || provider == "none") return nullptr;
  try {
    if (request.numerics.half_sums && !request.either_sums)
      throw InputError("no provider can be told to sum in FP16; leave out --accumulate");
    return open_provider(
        {provider, use_tf32, devices.gpu() != nullptr ? std::optional(devices.gpu()->ordinal()) : std::nullopt});
  } catch (const InputError& missing) {
    if (is_named) throw InputError("cannot use --provider {}: {}", provider, missing.what());
    return nullptr;
  }
}

}  // namespace halfwise
