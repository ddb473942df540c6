// Compiled by Highway once for each instruction set.
#include "backend/cpu/gemm_microkernel.h"

#include <algorithm>

// Vectors of unknown size cannot be kept in arrays.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_microkernel.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
// clang-format off
#include <hwy/highway.h>
#include "backend/cpu/vector_rounding-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace halfwise::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(kFloats);
/// The sums, a row of weights and one datum fill the registers.
constexpr int kMostVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes
template <bool kDepthwise, bool kInHalf, int kVectors, int kRows>
HWY_INLINE void multiply_rows(const PanelGemm& p, int64_t first, const float* upcoming) {
  const float* data[kRows];
  V sums[kRows][kVectors];
  const int64_t addend_stride = p.addend_stride;
  const float* addend = p.addend + first * addend_stride;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    data[row] = p.data + p.starts[first + row];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      sums[row][v] = kInHalf ? hn::LoadU(kFloats, addend + row * addend_stride + v * kLanes) : hn::Zero(kFloats);
  }
  const float* next = p.weights;
  const int64_t* offset = p.offsets;
  const int64_t* const end = offset + p.depth;
  do {
    V weights[kVectors];
#pragma GCC unroll 4
    for (V& weight : weights) {
      weight = hn::Load(kFloats, next);
      next += kLanes;
    }
    if (!kDepthwise) __builtin_prefetch(upcoming, 0, 2);
    upcoming += kLanes;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const float* datum = data[row] + *offset;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const V factor = kDepthwise ? hn::LoadU(kFloats, datum + v * kLanes) : hn::Set(kFloats, *datum);
        if constexpr (kInHalf) {
          sums[row][v] =
              round_to_format<kFp16>(hn::Add(sums[row][v], round_to_format<kFp16>(hn::Mul(factor, weights[v]))));
        } else {
          sums[row][v] = hn::MulAdd(factor, weights[v], sums[row][v]);
        }
      }
    }
  } while (++offset != end);

  const int64_t last_lanes = p.columns - (kVectors - 1) * kLanes;
  const auto in_panel = hn::FirstN(kFloats, last_lanes);
  const int64_t stride = p.stride;
  float* target = p.sums + first * stride;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, addend += addend_stride, target += stride) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const V total = kInHalf ? sums[row][v] : hn::Add(hn::LoadU(kFloats, addend + v * kLanes), sums[row][v]);
      if (v + 1 < kVectors || last_lanes == kLanes) {
        hn::StoreU(total, kFloats, target + v * kLanes);
      } else {
        hn::BlendedStore(total, in_panel, kFloats, target + v * kLanes);
      }
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

template <bool kDepthwise, int kVectors>
void multiply(const PanelGemm& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes) return multiply<kDepthwise, kVectors - 1>(p);
  }
  // Each of the first few passes fetches its share of the next weights.
  const auto upcoming = [&](int64_t first) {
    return p.weights + p.depth * kLanes * (kVectors + std::min<int64_t>(first / kPanelRows, kVectors - 1));
  };
  int64_t first = 0;
  for (; p.rows - first > 4; first += kPanelRows)
    multiply_rows<kDepthwise, false, kVectors, kPanelRows>(p, first, upcoming(first));
  if (p.rows - first > 2) {
    multiply_rows<kDepthwise, false, kVectors, 4>(p, first, upcoming(first));
  } else if (p.rows > first) {
    multiply_rows<kDepthwise, false, kVectors, 2>(p, first, upcoming(first));
  }
}

/// The conversions set the pace, so a few rows at a time are enough.
template <bool kDepthwise, int kVectors>
void multiply_in_half(const PanelGemm& p) {
  if constexpr (kVectors > 1) {
    if (p.columns <= (kVectors - 1) * kLanes) return multiply_in_half<kDepthwise, kVectors - 1>(p);
  }
  constexpr int kRows = kVectors > 1 ? 2 : 4;
  int64_t first = 0;
  for (; p.rows - first >= kRows; first += kRows) multiply_rows<kDepthwise, true, kVectors, kRows>(p, first, p.weights);
  for (; first < p.rows; first += 2) multiply_rows<kDepthwise, true, kVectors, 2>(p, first, p.weights);
}

PanelKernels kernels() {
  return {kLanes,
          kLanes * kMostVectors,
          multiply<false, kMostVectors>,
          multiply<true, kMostVectors>,
          multiply_in_half<false, kMostVectors>,
          multiply_in_half<true, kMostVectors>};
}

}  // namespace
}  // namespace halfwise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfwise::cpu {

HWY_EXPORT(kernels);

PanelKernels find_panel_kernels() { return HWY_DYNAMIC_DISPATCH(kernels)(); }

}  // namespace halfwise::cpu
#endif
