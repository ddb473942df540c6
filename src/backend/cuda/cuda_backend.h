#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backend/gpu_backend.h"

namespace halfwise {

/// The NVIDIA GPU with that number; without one, the current GPU or else the first. Throws InputError, saying what is
/// missing and how to get it, if it cannot be used.
std::unique_ptr<GpuBackend> make_cuda_backend(std::optional<int> ordinal = std::nullopt);

namespace cuda {

/// The folders that may hold "nvrtc", "cublasLt", "cudnn" or "cudart".
using LibraryLocator = std::function<std::vector<std::string>(const std::string& name)>;
/// It is asked when a library is first needed and is not in HALFWISE_CUDA_PATH. The system's folders come last.
void set_library_locator(const LibraryLocator& given);

/// For each of NVIDIA's libraries, where it was found or how to get it.
std::vector<std::string> describe_libraries();

}  // namespace cuda

}  // namespace halfwise
