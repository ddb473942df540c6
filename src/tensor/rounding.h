// Rounding of FP32 values to narrower formats: to nearest, ties to even, subnormals kept, overflow to infinity.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "tensor/dtype.h"

namespace halfwise {

/// A binary floating-point format whose values are all FP32 values.
struct Format {
  std::string_view name;
  int fraction_bits;
  float smallest_normal;
  float largest;

  [[nodiscard]] constexpr float smallest() const { return smallest_normal / static_cast<float>(1 << fraction_bits); }
};

constexpr Format kFp16{.name = "FP16", .fraction_bits = 10, .smallest_normal = 0x1p-14F, .largest = 0x1.ffcp15F};
constexpr Format kBf16{.name = "BF16", .fraction_bits = 7, .smallest_normal = 0x1p-126F, .largest = 0x1.fep127F};
constexpr Format kTf32{.name = "TF32", .fraction_bits = 10, .smallest_normal = 0x1p-126F, .largest = 0x1.ffcp127F};

/// The format of a 16-bit type.
constexpr const Format& format_of(DType half) { return half == DType::kBF16 ? kBf16 : kFp16; }

namespace rounding_detail {

constexpr uint32_t kSign = 0x80000000U;
constexpr uint32_t kInfinity = 0x7f800000U;
constexpr uint32_t kQuietNan = 0x7fc00000U;

/// Drops the low `dropped` bits of a magnitude. A carry runs into the exponent, as it should.
constexpr uint32_t drop_bits(uint32_t magnitude, int dropped) {
  const uint32_t half = 1U << (dropped - 1);
  return (magnitude + half - 1 + ((magnitude >> dropped) & 1U)) & ~(2 * half - 1);
}

}  // namespace rounding_detail

/// The nearest value of `format`.
constexpr float round_to(const Format& format, float value) {
  using namespace rounding_detail;
  const uint32_t sign = std::bit_cast<uint32_t>(value) & kSign;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) ^ sign;
  uint32_t rounded = drop_bits(magnitude, 23 - format.fraction_bits);
  if (magnitude < std::bit_cast<uint32_t>(format.smallest_normal)) {
    // Adding a number whose last place is the format's smallest step makes the FPU round to that step.
    const float anchor = format.smallest() * 0x1p23F;
    rounded = std::bit_cast<uint32_t>((std::bit_cast<float>(magnitude) + anchor) - anchor);
  }
  if (rounded > std::bit_cast<uint32_t>(format.largest)) rounded = kInfinity;
  if (magnitude > kInfinity) rounded = kQuietNan;
  return std::bit_cast<float>(sign | rounded);
}

/// IEEE binary16 storage.
struct Float16 {
  uint16_t bits = 0;

  constexpr Float16() = default;
  constexpr explicit Float16(float value) {
    using namespace rounding_detail;
    const auto rounded = std::bit_cast<uint32_t>(round_to(kFp16, value));
    const uint32_t magnitude = rounded & ~kSign;
    uint32_t body = (magnitude - (112U << 23)) >> 13;
    if (magnitude < std::bit_cast<uint32_t>(kFp16.smallest_normal)) {
      body = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x3ffU;
    }
    if (magnitude >= kInfinity) body = (magnitude >> 13) & 0x7fffU;
    bits = static_cast<uint16_t>(((rounded & kSign) >> 16) | body);
  }

  constexpr explicit operator float() const {
    const uint32_t body = bits & 0x7fffU;
    uint32_t magnitude = (body << 13) + (112U << 23);
    if (body < 0x400U) magnitude = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(body)) * 0x1p-24F);
    if (body >= 0x7c00U) magnitude = (body << 13) | rounding_detail::kInfinity;
    return std::bit_cast<float>(((bits & 0x8000U) << 16) | magnitude);
  }
};

/// bfloat16 storage: the upper half of an FP32.
struct BFloat16 {
  uint16_t bits = 0;

  constexpr BFloat16() = default;
  constexpr explicit BFloat16(float value)
      : bits(static_cast<uint16_t>(std::bit_cast<uint32_t>(round_to(kBf16, value)) >> 16)) {}
  constexpr explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace halfwise
