// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "tensor/tensor.h"

namespace halfwise {

/// An array is sound, but holds text, objects or another type that no model takes.
class NotNumbers : public InputError {
 public:
  using InputError::InputError;
};

/// Reads either byte order and either memory order. Throws InputError, with `source` naming the array.
Tensor parse_npy(std::string_view bytes, const std::string& source);

/// Throws InputError unless an array that begins with `start` has `size` bytes, and fits into memory.
void check_npy_size(std::string_view start, size_t size, const std::string& source);

/// A type that NumPy lacks is written as float32 or int8, which holds it exactly.
std::string serialize_npy(const Tensor& tensor);

}  // namespace halfwise
