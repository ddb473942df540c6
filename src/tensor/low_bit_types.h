// The types of 8 bits and fewer that quantized models have. An element is a code in the low bits of a byte.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "tensor/dtype.h"

namespace halfwise {

/// A float with a sign bit. Magnitudes are given as their codes.
struct Minifloat {
  int bits;
  int fraction_bits;
  int bias;
  uint8_t largest;
  uint8_t overflow;  // what a larger magnitude becomes: an infinity, NaN, or else `largest`
  uint8_t nan;       // the sign bit alone if that is NaN, and there is then no -0; 0 if the format has no NaN
};

/// For any tiny float but kF8E8M0, which is a power of two with no sign.
Minifloat minifloat(DType type);

float decode_low_bit(DType type, uint8_t code);

/// Floats round to nearest, ties to even, without saturating; kF8E8M0 rounds toward zero. Integers wrap.
uint8_t encode_low_bit(DType type, float value);

/// The least and the greatest finite value of a tiny type, or of an integer type of up to 32 bits.
std::pair<double, double> range_of(DType type);

/// Between one code in each byte, and ONNX's stream of bits that starts with the lowest.
void unpack_codes(std::span<const uint8_t> stream, int bits, std::span<uint8_t> codes);
std::string pack_codes(std::span<const uint8_t> codes, int bits);

}  // namespace halfwise
