#pragma once

#include <nanobind/nanobind.h>

namespace halfwise {

/// Makes the CUDA back end ask halfwise._libraries where NVIDIA's libraries are.
void bind_cuda_libraries(nanobind::module_& module);

}  // namespace halfwise
