#pragma once

#include <memory>

#include "backend/backend.h"

namespace halfwise {

/// Holds 16-bit values as FP32 and rounds them where the program says. `threads` of 0 means all cores.
std::unique_ptr<Backend> make_cpu_backend(int threads);

/// The best that this CPU has, by Highway's name for it.
std::string cpu_instruction_set();

}  // namespace halfwise
