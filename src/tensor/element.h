// From a DType to the C++ type that stores it, and conversions between those types.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "tensor/dtype.h"
#include "tensor/rounding.h"

namespace halfwise {

/// Calls `visit(T{})`, where T stores one element of `type`. For a tiny type, that is its code.
template <class Visitor>
decltype(auto) visit_dtype(DType type, Visitor&& visit) {
  switch (type) {
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
    case DType::kF16: return visit(Float16{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kBool: return visit(bool{});
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kU64: return visit(uint64_t{});
    default: break;
  }
  if (is_low_bit(type)) return visit(uint8_t{});
  throw InternalError("a tensor has no element type");
}

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// ONNX's Cast of one element. Where C++ leaves a float-to-integer conversion undefined, the value saturates to
/// 64 bits (NaN gives 0) and then wraps to the width of `To`.
template <class To, class From>
To convert_element(From value) {
  if constexpr (kIsHalf<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace halfwise
