#include "tensor/low_bit_types.h"

#include <algorithm>
#include <cmath>

#include "tensor/element.h"

namespace halfwise {
namespace {

constexpr int kPowerBias = 127;

float decode_float(const Minifloat& format, uint8_t code) {
  const unsigned sign = 1U << (format.bits - 1);
  const unsigned magnitude = code & (sign - 1);
  if (code == sign && format.nan == sign) return NAN;
  const unsigned one = 1U << format.fraction_bits;
  const int exponent = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1) - format.bias;
  float value = std::ldexp(static_cast<float>(magnitude < one ? magnitude : one + magnitude % one),
                           exponent - format.fraction_bits);
  if (magnitude > format.largest)
    value = magnitude == format.overflow && format.overflow != format.nan ? INFINITY : NAN;
  return (code & sign) != 0 ? -value : value;
}

uint8_t encode_float(const Minifloat& format, float value) {
  const unsigned sign = 1U << (format.bits - 1);
  const float magnitude = std::abs(value);
  const int dropped = 23 - format.fraction_bits;
  unsigned code = format.nan;
  if (magnitude < std::ldexp(1.0F, 1 - format.bias)) {
    code = std::lrint(std::ldexp(magnitude, format.bias - 1 + format.fraction_bits));
  } else if (!std::isnan(value)) {
    code = (rounding_detail::drop_bits(std::bit_cast<uint32_t>(magnitude), dropped) >> dropped) -
           ((kPowerBias - format.bias) << format.fraction_bits);
    if (code > format.largest) code = format.overflow;
  }
  return std::signbit(value) && (code != 0 || format.nan != sign) ? code | sign : code;
}

}  // namespace

Minifloat minifloat(DType type) {
  switch (type) {
    case DType::kF8E4M3: return {8, 3, 7, 0x7e, 0x7f, 0x7f};
    case DType::kF8E4M3Fnuz: return {8, 3, 8, 0x7f, 0x80, 0x80};
    case DType::kF8E5M2: return {8, 2, 15, 0x7b, 0x7c, 0x7e};
    case DType::kF8E5M2Fnuz: return {8, 2, 16, 0x7f, 0x80, 0x80};
    case DType::kF6E2M3: return {6, 3, 1, 0x1f, 0x1f, 0};
    case DType::kF6E3M2: return {6, 2, 3, 0x1f, 0x1f, 0};
    default: return {4, 1, 1, 0x7, 0x7, 0};
  }
}

float decode_low_bit(DType type, uint8_t code) {
  if (type == DType::kF8E8M0) return code == 0xff ? NAN : std::ldexp(1.0F, code - kPowerBias);
  if (!is_low_bit_integer(type)) return decode_float(minifloat(type), code);
  const int count = 1 << bits_of(type);
  return static_cast<float>(is_signed_integer(type) && code >= count / 2 ? code - count : code);
}

uint8_t encode_low_bit(DType type, float value) {
  if (type == DType::kF8E8M0) return value >= 0x1p-127F ? std::bit_cast<uint32_t>(value) >> 23 : 0xff;
  if (!is_low_bit_integer(type)) return encode_float(minifloat(type), value);
  return convert_element<uint8_t>(value) & ((1U << bits_of(type)) - 1);
}

std::pair<double, double> range_of(DType type) {
  if (type == DType::kF8E8M0) return {0x1p-127, 0x1p127};
  if (is_float(type)) {
    const double largest = decode_low_bit(type, minifloat(type).largest);
    return {-largest, largest};
  }
  const double count = std::exp2(bits_of(type));
  return is_signed_integer(type) ? std::pair(-count / 2, count / 2 - 1) : std::pair(0.0, count - 1);
}

void unpack_codes(std::span<const uint8_t> stream, int bits, std::span<uint8_t> codes) {
  for (size_t index = 0; index < codes.size(); ++index) {
    const size_t at = index * bits / 8;
    const unsigned word = stream[at] | (at + 1 < stream.size() ? stream[at + 1] << 8 : 0);
    codes[index] = word >> (index * bits % 8) & ((1U << bits) - 1);
  }
}

std::string pack_codes(std::span<const uint8_t> codes, int bits) {
  std::string stream((codes.size() * bits + 7) / 8 + 1, '\0');
  for (size_t index = 0; index < codes.size(); ++index) {
    const unsigned word = codes[index] << (index * bits % 8);
    for (const size_t part : {0, 1}) stream[index * bits / 8 + part] |= static_cast<char>(word >> (8 * part));
  }
  stream.pop_back();
  return stream;
}

}  // namespace halfwise
