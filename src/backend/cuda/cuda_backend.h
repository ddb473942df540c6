#pragma once

#include <memory>

#include "backend/gpu_backend.h"

namespace halfwise {

/// The current NVIDIA GPU, or the first. Throws InputError, saying what is missing and how to get it, if it cannot be
/// used.
std::unique_ptr<GpuBackend> make_cuda_backend();

namespace cuda {
/// For each of NVIDIA's libraries, where it was found or how to get it.
std::vector<std::string> describe_libraries();
}  // namespace cuda

}  // namespace halfwise
