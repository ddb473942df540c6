// Rounding on vectors, for the files that Highway compiles once for each instruction set. Include it after highway.h.
// Highway's own narrowing truncates, unless the CPU has an instruction for it.
#if defined(HALFWISE_VECTOR_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFWISE_VECTOR_ROUNDING_INL_H
#undef HALFWISE_VECTOR_ROUNDING_INL_H
#else
#define HALFWISE_VECTOR_ROUNDING_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "tensor/rounding.h"

HWY_BEFORE_NAMESPACE();
namespace halfwise::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostLanes = 16;
constexpr hn::CappedTag<float, kMostLanes> kFloats;
constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
using V = hn::Vec<decltype(kFloats)>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

HWY_INLINE V all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE V at_most(V x, float limit) { return hn::IfThenElse(hn::Lt(x, all(limit)), x, all(limit)); }

constexpr bool kHasF16c = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves;

/// round_to() of rounding.h, on vectors.
template <const Format& kFormat>
HWY_INLINE V round_to_format(V x) {
  if constexpr (kHasF16c && &kFormat == &kFp16) return hn::PromoteTo(kFloats, hn::DemoteTo(kHalves, x));
  constexpr int kDropped = 23 - kFormat.fraction_bits;
  const V magnitude = hn::Abs(x);
  const auto bits = hn::BitCast(kInts, at_most(magnitude, kInfinity));
  const auto odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(kInts, 1));
  const auto carried = hn::Add(hn::Add(bits, odd), hn::Set(kInts, (1 << (kDropped - 1)) - 1));
  V rounded = hn::BitCast(kFloats, hn::And(carried, hn::Set(kInts, -(1 << kDropped))));
  if constexpr (kFormat.smallest_normal > std::numeric_limits<float>::min()) {
    const V anchor = all(kFormat.smallest() * 0x1p23F);
    rounded = hn::IfThenElse(hn::Lt(magnitude, all(kFormat.smallest_normal)),
                             hn::Sub(hn::Add(magnitude, anchor), anchor), rounded);
    rounded = hn::IfThenElse(hn::Gt(rounded, all(kFormat.largest)), all(kInfinity), rounded);
  }
  return hn::IfThenElse(hn::IsNaN(x), all(kNan), hn::CopySignToAbs(rounded, x));
}

}  // namespace halfwise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
