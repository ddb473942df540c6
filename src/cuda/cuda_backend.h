#pragma once

#include <memory>

#include "runtime/backend.h"

namespace halfwise {

/// The first visible NVIDIA GPU. Throws InputError, saying what is missing and how to get it, if it cannot be used.
std::unique_ptr<Backend> make_cuda_backend();

}  // namespace halfwise
