#pragma once

#include <cstdint>

namespace halfwise {
inline namespace v1 {

/// The last two are for `fix` alone: FP16, with weights of as few as 4 or 8 bits.
enum class Precision : std::uint8_t { kFp16, kBf16, kTf32, kInt8, kFp8, kInt4, kInt8Weights };

/// What FP16 nodes sum in.
enum class Accumulate : std::uint8_t { kFp32, kFp16 };

/// The ways to choose the largest magnitude that a quantized tensor's codes cover.
enum class Calibrator : std::uint8_t { kMax, kPercentile, kEntropy, kMse, kExtended };

}  // namespace v1
}  // namespace halfwise
