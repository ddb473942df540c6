// The plain C++ functions: for FP64 and integers, and for the FP32 ones that are too rare to vectorize.
#include "backend/cpu/elementwise.h"

#include <cmath>
#include <type_traits>

#include "base/error.h"

namespace halfwise::cpu {
namespace {

/// Makes an Elementwise of a lambda without captures that takes one or two elements.
template <class T, class F>
Elementwise elementwise(F /*function*/) {
  return [](const void* a, const void* b, const void* /*c*/, void* out, size_t count) {
    const auto* x = static_cast<const T*>(a);
    const auto* y = static_cast<const T*>(b);
    for (size_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<F, T>) {
        static_cast<T*>(out)[i] = static_cast<T>(F{}(x[i]));
      } else if constexpr (std::is_same_v<decltype(F{}(x[i], y[i])), bool>) {
        static_cast<float*>(out)[i] = F{}(x[i], y[i]) ? 1 : 0;
      } else {
        static_cast<T*>(out)[i] = static_cast<T>(F{}(x[i], y[i]));
      }
    }
  };
}

template <class T>
void select_elements(const void* condition, const void* a, const void* b, void* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = static_cast<const T*>(static_cast<const float*>(condition)[i] != 0 ? a : b)[i];
  }
}

/// Integers are added and multiplied unsigned, where overflow wraps instead of being undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

constexpr auto kSum = []<class T>(T x, T y) { return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y)); };
constexpr auto kProduct = []<class T>(T x, T y) { return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y)); };
constexpr auto kLarger = []<class T>(T x, T y) { return x > y || std::isnan(x) ? x : y; };
constexpr auto kSmaller = []<class T>(T x, T y) { return x < y || std::isnan(x) ? x : y; };

template <class T>
Elementwise float_function(Scalar op) {
  using enum Scalar;
  switch (op) {
    case kNeg: return elementwise<T>([](T x) { return -x; });
    case kAbs: return elementwise<T>([](T x) { return std::abs(x); });
    case kFloor: return elementwise<T>([](T x) { return std::floor(x); });
    case kCeil: return elementwise<T>([](T x) { return std::ceil(x); });
    case kRound: return elementwise<T>([](T x) { return std::nearbyint(x); });
    case kSqrt: return elementwise<T>([](T x) { return std::sqrt(x); });
    case kExp: return elementwise<T>([](T x) { return std::exp(x); });
    case kExpm1: return elementwise<T>([](T x) { return std::expm1(x); });
    case kLog: return elementwise<T>([](T x) { return std::log(x); });
    case kLog1p: return elementwise<T>([](T x) { return std::log1p(x); });
    case kSigmoid: return elementwise<T>([](T x) { return 1 / (1 + std::exp(-x)); });
    case kTanh: return elementwise<T>([](T x) { return std::tanh(x); });
    case kErf: return elementwise<T>([](T x) { return std::erf(x); });
    case kSin: return elementwise<T>([](T x) { return std::sin(x); });
    case kCos: return elementwise<T>([](T x) { return std::cos(x); });
    case kTan: return elementwise<T>([](T x) { return std::tan(x); });
    case kAsin: return elementwise<T>([](T x) { return std::asin(x); });
    case kAcos: return elementwise<T>([](T x) { return std::acos(x); });
    case kAtan: return elementwise<T>([](T x) { return std::atan(x); });
    case kSinh: return elementwise<T>([](T x) { return std::sinh(x); });
    case kCosh: return elementwise<T>([](T x) { return std::cosh(x); });
    case kAsinh: return elementwise<T>([](T x) { return std::asinh(x); });
    case kAcosh: return elementwise<T>([](T x) { return std::acosh(x); });
    case kAtanh: return elementwise<T>([](T x) { return std::atanh(x); });
    case kDiv: return elementwise<T>([](T x, T y) { return x / y; });
    case kPow: return elementwise<T>([](T x, T y) { return std::pow(x, y); });
    case kFmod: return elementwise<T>([](T x, T y) { return std::fmod(x, y); });
    case kMulOrZero: return elementwise<T>([](T x, T y) { return x == 0 || y == 0 ? 0 : x * y; });
    default: throw InternalError("function {} is not for floats", static_cast<int>(op));
  }
}

template <class T>
T integer_power(T base, T exponent) {
  if (std::is_signed_v<T> && exponent < T{} && base != 1 && base != static_cast<T>(-1)) return 0;
  uint64_t result = 1;
  for (uint64_t square = base, left = exponent; left != 0; left >>= 1, square *= square) {
    if ((left & 1) != 0) result *= square;
  }
  return static_cast<T>(result);
}

template <class T>
Elementwise integer_function(Scalar op) {
  using enum Scalar;
  constexpr T kMinusOne = static_cast<T>(-1);  // the one divisor that can overflow
  constexpr bool kSigned = std::is_signed_v<T>;
  switch (op) {
    case kNeg: return elementwise<T>([](T x) { return kProduct(x, kMinusOne); });
    case kAbs: return elementwise<T>([](T x) { return x > 0 ? x : kProduct(x, kMinusOne); });
    case kDiv:
      return elementwise<T>([](T x, T y) { return y == 0 || (kSigned && y == kMinusOne) ? kProduct(x, y) : x / y; });
    case kFmod: return elementwise<T>([](T x, T y) { return y == 0 || (kSigned && y == kMinusOne) ? 0 : x % y; });
    case kPow: return elementwise<T>([](T x, T y) { return integer_power(x, y); });
    case kBitAnd: return elementwise<T>([](T x, T y) { return x & y; });
    case kBitOr: return elementwise<T>([](T x, T y) { return x | y; });
    case kBitXor: return elementwise<T>([](T x, T y) { return x ^ y; });
    case kShiftLeft: return elementwise<T>([](uint64_t x, uint64_t y) { return y < 64 ? x << y : 0; });
    case kShiftRight: return elementwise<T>([](T x, uint64_t y) { return y < 64 ? x >> y : x >> 63 >> 1; });
    default: throw InternalError("function {} is not for integers", static_cast<int>(op));
  }
}

template <class T>
Elementwise any_function(Scalar op) {
  using enum Scalar;
  switch (op) {
    case kAdd: return elementwise<T>(kSum);
    case kSub: return elementwise<T>([](T x, T y) { return Wrapping<T>(x) - Wrapping<T>(y); });
    case kMul: return elementwise<T>(kProduct);
    case kMax: return elementwise<T>(kLarger);
    case kMin: return elementwise<T>(kSmaller);
    case kEqual: return elementwise<T>([](T x, T y) { return x == y; });
    case kLess: return elementwise<T>([](T x, T y) { return x < y; });
    case kLessEqual: return elementwise<T>([](T x, T y) { return x <= y; });
    case kSelect: return select_elements<T>;
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return integer_function<T>(op);
  } else {
    return float_function<T>(op);
  }
}

template <class T, class F>
Reducer reducer(F /*function*/) {
  return {[](const void* values, size_t count, void* total) {
            T& result = *static_cast<T*>(total);
            for (size_t i = 0; i < count; ++i) result = F{}(result, static_cast<const T*>(values)[i]);
          },
          [](const void* values, size_t count, void* totals) {
            auto* results = static_cast<T*>(totals);
            for (size_t i = 0; i < count; ++i) results[i] = F{}(results[i], static_cast<const T*>(values)[i]);
          }};
}

template <class T>
Reducer any_reducer(Scalar op) {
  if (op == Scalar::kAdd) return reducer<T>(kSum);
  if (op == Scalar::kMul) return reducer<T>(kProduct);
  return op == Scalar::kMax ? reducer<T>(kLarger) : reducer<T>(kSmaller);
}

}  // namespace

Elementwise find_elementwise(Scalar op, DType type) {
  if (type == DType::kF64) return any_function<double>(op);
  if (type == DType::kI64) return any_function<int64_t>(op);
  if (type == DType::kU64) return any_function<uint64_t>(op);
  const Elementwise vectorized = find_simd_kernels().function(op);
  return vectorized != nullptr ? vectorized : float_function<float>(op);
}

Reducer find_reducer(Scalar op, DType type) {
  if (type == DType::kF64) return any_reducer<double>(op);
  if (type == DType::kI64) return any_reducer<int64_t>(op);
  return type == DType::kU64 ? any_reducer<uint64_t>(op) : find_simd_kernels().reducer(op);
}

}  // namespace halfwise::cpu
