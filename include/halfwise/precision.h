#pragma once

#include <cstdint>

namespace halfwise {
inline namespace v1 {

enum class Precision : std::uint8_t { kFp16, kBf16, kTf32, kInt8, kFp8 };

/// What FP16 nodes sum in.
enum class Accumulate : std::uint8_t { kFp32, kFp16 };

/// The ways to choose the largest magnitude that a quantized tensor's codes cover.
enum class Calibrator : std::uint8_t { kMax, kPercentile, kEntropy, kMse };

}  // namespace v1
}  // namespace halfwise
