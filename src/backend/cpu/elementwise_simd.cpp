// The FP32 functions, compiled by Highway once for each instruction set.
//
// Highway's own narrowing and math functions are wrong on NaN, infinities, zeros or large arguments. So rounding is
// our own, and each math function is called only inside its valid range and corrected outside it.
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/cpu/elementwise.h"
#include "tensor/rounding.h"
#include "tensor/tensor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise_simd.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
// clang-format off
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
#include "backend/cpu/vector_rounding-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace halfwise::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE V keep_nan(V x, V result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }
HWY_INLINE V within(V x, float low, float high) {
  return at_most(hn::IfThenElse(hn::Gt(x, all(low)), x, all(low)), high);
}
HWY_INLINE V truth(hn::Mask<decltype(kFloats)> mask) { return hn::IfThenElseZero(mask, all(1)); }

HWY_INLINE V exp(V x) { return keep_nan(x, hn::Exp(kFloats, within(x, -105, 100))); }

/// Gives `result` the logarithm's values where `argument` is 0, negative, infinite or NaN.
HWY_INLINE V log_edges(V argument, V result) {
  result = hn::IfThenElse(hn::Lt(argument, all(kInfinity)), result, argument);
  result = hn::IfThenElse(hn::Eq(argument, all(0)), all(-kInfinity), result);
  return hn::IfThenElse(hn::Lt(argument, all(0)), all(kNan), result);
}

HWY_INLINE V log(V x) { return log_edges(x, hn::Log(kFloats, x)); }

HWY_INLINE V sigmoid(V x) {
  const V small = exp(hn::Neg(hn::Abs(x)));  // never overflows, so the far left tail keeps its digits
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(small, all(1)));
}

HWY_INLINE V tanh(V x) {
  const V result = hn::Tanh(kFloats, within(x, -10, 10));
  return hn::IfThenElse(hn::Gt(hn::Abs(x), all(0x1p-13F)), result, x);
}

template <size_t kCount>
HWY_INLINE V polynomial(V x, const std::array<float, kCount>& lowest_first) {
  V result = all(lowest_first[kCount - 1]);
  for (size_t i = kCount - 1; i-- > 0;) result = hn::MulAdd(result, x, all(lowest_first[i]));
  return result;
}

/// Chebyshev interpolants of erf(x) / x in x^2 below 1, and of log(erfc(x)) from 1 to 4. Relative error 2e-7.
HWY_INLINE V erf(V x) {
  constexpr std::array kNear = {1.12837911F,    -0.37612626F,    0.112835944F,   -0.0268542115F,
                                0.00518908724F, -0.00080168643F, 7.87587487e-05F};
  constexpr std::array kFar = {-1.8496058F,   -2.63895345F,    -0.843204141F,   -0.0413113348F,
                               0.0097325379F, -0.00180944882F, 0.000224030489F, -1.32723617e-05F};
  const V magnitude = at_most(hn::Abs(x), 4);
  const V near = hn::Mul(magnitude, polynomial(hn::Mul(magnitude, magnitude), kNear));
  const V far = hn::Sub(all(1), hn::Exp(kFloats, polynomial(hn::Sub(magnitude, all(1)), kFar)));
  return keep_nan(x, hn::CopySignToAbs(hn::IfThenElse(hn::Lt(magnitude, all(1)), near, far), x));
}

template <Scalar kOp>
HWY_INLINE V evaluate(V a, V b, V c) {
  using enum Scalar;
  switch (kOp) {
    case kRoundTf32: return round_to_format<kTf32>(a);
    case kNeg: return hn::Neg(a);
    case kAbs: return hn::Abs(a);
    case kSqrt: return hn::Sqrt(a);
    case kExp: return exp(a);
    case kLog: return log(a);
    case kSigmoid: return sigmoid(a);
    case kTanh: return tanh(a);
    case kErf: return erf(a);
    case kAdd: return hn::Add(a, b);
    case kSub: return hn::Sub(a, b);
    case kMul: return hn::Mul(a, b);
    case kDiv: return hn::Div(a, b);
    case kMax: return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
    case kMin: return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
    case kMulOrZero: return hn::IfThenZeroElse(hn::Or(hn::Eq(a, all(0)), hn::Eq(b, all(0))), hn::Mul(a, b));
    case kEqual: return truth(hn::Eq(a, b));
    case kLess: return truth(hn::Lt(a, b));
    case kLessEqual: return truth(hn::Le(a, b));
    default: return hn::IfThenElse(hn::Eq(a, all(0)), c, b);
  }
}

template <const Format& kFormat>
HWY_INLINE V rounding(V a, V /*b*/, V /*c*/) {
  return round_to_format<kFormat>(a);
}

template <V (*kFunction)(V, V, V), int kArity>
HWY_INLINE void apply_once(const float* a, const float* b, const float* c, float* out) {
  const V first = hn::LoadU(kFloats, a);
  const V second = kArity > 1 ? hn::LoadU(kFloats, b) : first;
  hn::StoreU(kFunction(first, second, kArity > 2 ? hn::LoadU(kFloats, c) : first), kFloats, out);
}

template <V (*kFunction)(V, V, V), int kArity>
void apply_all(const void* a, const void* b, const void* c, void* out, size_t count) {
  const std::array operands = {static_cast<const float*>(a), static_cast<const float*>(kArity > 1 ? b : a),
                               static_cast<const float*>(kArity > 2 ? c : a)};
  auto* results = static_cast<float*>(out);
  size_t at = 0;
  for (; at + hn::Lanes(kFloats) <= count; at += hn::Lanes(kFloats)) {
    apply_once<kFunction, kArity>(operands[0] + at, operands[1] + at, operands[2] + at, results + at);
  }
  if (at == count) return;
  std::array<std::array<float, kMostLanes>, 3> rest = {};
  for (int i = 0; i < kArity; ++i) std::memcpy(rest[i].data(), operands[i] + at, (count - at) * sizeof(float));
  apply_once<kFunction, kArity>(rest[0].data(), rest[1].data(), rest[2].data(), rest[0].data());
  std::memcpy(results + at, rest[0].data(), (count - at) * sizeof(float));
}

template <Scalar... kOps>
Elementwise find_among(Scalar op) {
  Elementwise found = nullptr;
  ((found = op == kOps ? &apply_all<evaluate<kOps>, arity(kOps)> : found), ...);
  return found;
}

template <Scalar kOp, class T>
HWY_INLINE T combine(T total, T value) {
  if constexpr (kOp == Scalar::kAdd) return total + value;
  if constexpr (kOp == Scalar::kMul) return total * value;
  const bool wins = kOp == Scalar::kMax ? value > total : value < total;
  return wins || value != value ? value : total;  // NOLINT(misc-redundant-expression): unlike isnan, it vectorizes
}

template <Scalar kOp>
void reduce_into_each(const void* values, size_t count, void* totals) {
  const auto* in = static_cast<const float*>(values);
  auto* out = static_cast<double*>(totals);
  for (size_t i = 0; i < count; ++i) out[i] = combine<kOp, double>(out[i], in[i]);
}

/// A run is at most one tile long, so FP32 partial sums in each lane lose little.
template <Scalar kOp>
void reduce_into_one(const void* values, size_t count, void* total) {
  const auto* in = static_cast<const float*>(values);
  const size_t lanes = hn::Lanes(kFloats);
  double result = *static_cast<double*>(total);
  size_t at = 0;
  if (count >= 2 * lanes && kOp != Scalar::kMul) {
    V partial = hn::LoadU(kFloats, in);
    for (at = lanes; at + lanes <= count; at += lanes)
      partial = evaluate<kOp>(partial, hn::LoadU(kFloats, in + at), partial);
    float reduced = hn::GetLane(hn::SumOfLanes(kFloats, partial));
    if (kOp != Scalar::kAdd) {
      const V extreme = kOp == Scalar::kMax ? hn::MaxOfLanes(kFloats, partial) : hn::MinOfLanes(kFloats, partial);
      reduced = hn::AllFalse(kFloats, hn::IsNaN(partial)) ? hn::GetLane(extreme) : kNan;
    }
    result = combine<kOp, double>(result, reduced);
  }
  for (; at < count; ++at) result = combine<kOp, double>(result, in[at]);
  *static_cast<double*>(total) = result;
}

template <Scalar kOp>
void reduce_window(const float* data, std::span<const int64_t> offsets, float* out, size_t count) {
  const size_t lanes = hn::Lanes(kFloats);
  for (size_t next = 0; count >= lanes && next < count; next += lanes) {
    const size_t at = std::min(next, count - lanes);
    V best = hn::LoadU(kFloats, data + offsets[0] + at);
    for (const int64_t offset : offsets.subspan(1))
      best = evaluate<kOp>(hn::LoadU(kFloats, data + offset + at), best, best);
    hn::StoreU(best, kFloats, out + at);
  }
  for (size_t at = 0; count < lanes && at < count; ++at) {
    out[at] = data[offsets[0] + at];
    for (const int64_t offset : offsets.subspan(1)) out[at] = combine<kOp>(out[at], data[offset + at]);
  }
}

template <Scalar kOp>
constexpr Reducer kReducer = {reduce_into_one<kOp>, reduce_into_each<kOp>};

Elementwise function_for(Scalar op) {
  using enum Scalar;
  return find_among<kRoundTf32, kNeg, kAbs, kSqrt, kExp, kLog, kSigmoid, kTanh, kErf, kAdd, kSub, kMul, kDiv, kMax,
                    kMin, kMulOrZero, kEqual, kLess, kLessEqual, kSelect>(op);
}

Elementwise rounding_for(DType half) {
  return half == DType::kF16 ? &apply_all<rounding<kFp16>, 1> : &apply_all<rounding<kBf16>, 1>;
}

void widen_all(const uint16_t* halves, DType dtype, float* out, size_t count) {
  size_t at = 0;
  for (; kHasF16c && dtype == DType::kF16 && at + hn::Lanes(kFloats) <= count; at += hn::Lanes(kFloats)) {
    hn::StoreU(hn::PromoteTo(kFloats, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(halves + at))),
               kFloats, out + at);
  }
  convert_elements(halves + at, dtype, out + at, DType::kF32, static_cast<int64_t>(count - at));
}

WindowReducer window_reducer_for(Scalar op) {
  return op == Scalar::kMax ? reduce_window<Scalar::kMax> : reduce_window<Scalar::kMin>;
}

Reducer reducer_for(Scalar op) {
  using enum Scalar;
  if (op == kAdd) return kReducer<kAdd>;
  if (op == kMul) return kReducer<kMul>;
  return op == kMax ? kReducer<kMax> : kReducer<kMin>;
}

SimdKernels simd_kernels() { return {function_for, rounding_for, reducer_for, window_reducer_for, widen_all}; }

}  // namespace
}  // namespace halfwise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfwise::cpu {

HWY_EXPORT(simd_kernels);

SimdKernels find_simd_kernels() { return HWY_DYNAMIC_DISPATCH(simd_kernels)(); }

}  // namespace halfwise::cpu
#endif
