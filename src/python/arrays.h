// Tensors cross to Python and back as (ONNX's type number, shape, flat array of bytes).
#pragma once

#include <nanobind/nanobind.h>

#include "tensor/tensor.h"

namespace halfwise {

/// Shares the tensor's storage, which Python must not write to. A type that NumPy lacks goes as float32 or int8.
nanobind::tuple to_python(const Tensor& tensor);
Tensor from_python(nanobind::handle array);

}  // namespace halfwise
