// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace halfwise {

/// Reads either byte order and either memory order. Throws InputError, with `source` naming the array.
Tensor parse_npy(std::string_view bytes, const std::string& source);

/// A type that NumPy lacks is written as float32 or int8, which holds it exactly.
std::string serialize_npy(const Tensor& tensor);

}  // namespace halfwise
