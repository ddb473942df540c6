#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace halfwise {

/// Element types, numbered as in ONNX's TensorProto.
enum class DType : uint8_t {
  kUndefined = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  // Each element of these takes one byte in memory, whatever it takes in a file. See tiny.h.
  kF8E4M3 = 17,
  kF8E4M3Fnuz = 18,
  kF8E5M2 = 19,
  kF8E5M2Fnuz = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
  kF6E2M3 = 27,
  kF6E3M2 = 28,
  /// A sequence or an optional. Graphs have this type, and tensors never.
  kContainer = 31,
};

/// The type that ONNX numbers `code`; kUndefined if halfwise does not have it.
DType dtype_from_onnx(int64_t code);

/// NumPy's name: "float16", "int64", "bool".
std::string_view name_of(DType type);
/// The inverse; kUndefined if there is none of that name.
DType dtype_named(std::string_view name);

size_t size_of(DType type);
/// The bits that an element takes in an ONNX file.
int bits_of(DType type);

constexpr bool is_half(DType type) { return type == DType::kF16 || type == DType::kBF16; }
constexpr bool is_low_bit(DType type) { return type >= DType::kF8E4M3 && type <= DType::kF6E3M2; }
constexpr bool is_low_bit_integer(DType type) {
  return type == DType::kU4 || type == DType::kI4 || type == DType::kU2 || type == DType::kI2;
}
constexpr bool is_float(DType type) {
  return is_half(type) || type == DType::kF32 || type == DType::kF64 || (is_low_bit(type) && !is_low_bit_integer(type));
}
constexpr bool is_signed_integer(DType type) {
  using enum DType;
  return type == kI2 || type == kI4 || type == kI8 || type == kI16 || type == kI32 || type == kI64;
}

/// FP32 for the 16-bit floats, otherwise `type` itself.
constexpr DType widened(DType type) { return is_half(type) ? DType::kF32 : type; }

/// The type that arithmetic on `type` is carried out in: FP32, FP64, int64 or uint64. Booleans count as FP32.
constexpr DType compute_type(DType type) {
  if (type == DType::kF64 || type == DType::kU64) return type;
  return is_float(type) || type == DType::kBool ? DType::kF32 : DType::kI64;
}

}  // namespace halfwise
