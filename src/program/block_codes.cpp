#include "program/block_codes.h"

#include "tensor/low_bit_types.h"

namespace halfwise {

int CodeTable::at(int64_t filter, int64_t index, int bits) const {
  const int shift = per_byte / 2;  // the logarithm of 1, 2 or 4
  const int byte = bytes.elements<const uint8_t>()[filter * filter_stride + (index >> shift) * stride];
  const int code = byte >> (index & (per_byte - 1)) * bits & ((1 << bits) - 1);
  return is_signed_integer(bytes.dtype()) ? code ^ 1 << (bits - 1) : code;
}

bool BlockCodes::suits_kernels() const {
  constexpr int64_t kStepTerms = 64;
  constexpr int64_t kThreadTerms = 16;
  constexpr int64_t kFewestWeights = 1 << 15;
  if (depth % kStepTerms != 0 || block % kThreadTerms != 0 || filters < 2 || filters * depth < kFewestWeights)
    return false;
  return scales.dtype() == DType::kF16 ||
         (scales.dtype() == DType::kF32 && scales.converted(DType::kF16).converted(DType::kF32).identical(scales));
}

}  // namespace halfwise
