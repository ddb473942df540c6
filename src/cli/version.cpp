#include "cli/version.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "ops/foreign.h"

namespace halfwise {

std::string version_text() {
  std::string gpu;
  try {
    gpu = make_cuda_backend()->name();
  } catch (const InputError& missing) {
    gpu = fmt::format("not available, since {}", missing.what());
  }
  std::string text = fmt::format("halfwise {}\ncpu: {}\ncuda: {}\n", HALFWISE_VERSION, cpu_instruction_set(), gpu);
  for (const std::string& library : cuda::describe_libraries()) {
    if (!gpu.ends_with(library)) text += "  " + library + "\n";
  }
  return text + (has_foreign_runtime() ? "other operators: ONNX Runtime"
                                       : "other operators: refused; halfwise[onnxruntime] runs them");
}

}  // namespace halfwise
