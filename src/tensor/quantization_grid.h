#pragma once

#include <algorithm>
#include <cmath>

#include "tensor/rounding.h"

namespace halfwise {

/// Of INT8, UINT8 or FP8.
constexpr float largest_code(DType type) { return type == DType::kI8 ? 127 : type == DType::kU8 ? 255 : 448; }

/// "INT8" or "FP8".
constexpr std::string_view quantized_name(DType type) { return type == DType::kI8 ? "INT8" : "FP8"; }

/// The value of INT8, UINT8 or FP8 (E4M3) that is nearest to `steps`. INT8's -128 is not used.
inline float nearest_code(DType type, float steps) {
  constexpr Format kE4M3{.name = "FP8", .fraction_bits = 3, .smallest_normal = 0x1p-6F, .largest = 448};
  constexpr float kAnchor = 0x1.8p23F;  // its last place is 1
  steps = std::clamp(steps, type == DType::kU8 ? 0 : -largest_code(type), largest_code(type));
  return type == DType::kF8E4M3 ? round_to(kE4M3, steps) : (steps + kAnchor) - kAnchor;
}

}  // namespace halfwise
