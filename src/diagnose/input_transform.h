#pragma once

#include <optional>
#include <string>

#include "tensor/tensor.h"

namespace halfwise {

/// How `seen`, a deployment's input, was made from `wanted`, in words: its layout, channel order, pixel shift, scale
/// and offset for each channel, and resize filter. Nothing if the two are equal, up to a 16-bit rounding.
std::optional<std::string> describe_transform(const Tensor& seen, const Tensor& wanted);

}  // namespace halfwise
