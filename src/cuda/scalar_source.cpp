#include "cuda/scalar_source.h"

#include <fmt/format.h>

namespace halfwise::cuda {
namespace {

// Each function here has the meaning that scalar.h gives it, and so the same results as the CPU's.
constexpr std::string_view kPrelude = R"(
typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef long long i64;
typedef unsigned long long u64;
#define FN __device__ __forceinline__

template <int kDropped> FN float drop_bits(float x) {
  const unsigned bits = __float_as_uint(x), half = 1u << (kDropped - 1);
  return __uint_as_float(x != x ? 0x7fc00000u : (bits + half - 1 + ((bits >> kDropped) & 1)) & ~(2 * half - 1));
}
struct f16 {
  unsigned short bits;
  FN explicit f16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  FN explicit operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
};
struct bf16 {
  unsigned short bits;
  FN explicit bf16(float x) : bits(__float_as_uint(drop_bits<16>(x)) >> 16) {}
  FN explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T> FN T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> FN T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> FN bool sorts_below(T a, T b) { return a < b || (b != b && a == a); }
template <class T> FN T logistic(T x) { const T small = exp(-fabs(x)); return (x < 0 ? small : T(1)) / (small + 1); }
template <class T> FN bool is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
template <class T> FN T whole_quotient(T a, T b) { return b == 0 || is_minus_one(b) ? T(u64(a) * u64(b)) : a / b; }
template <class T> FN T whole_remainder(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : a % b; }
template <class T> FN T whole_power(T base, T exponent) {
  if (T(-1) < T(0) && i64(exponent) < 0 && base != 1 && !is_minus_one(base)) return 0;
  u64 result = 1;
  for (u64 square = base, left = exponent; left != 0; left >>= 1, square *= square) if (left & 1) result *= square;
  return T(result);
}
)";

/// The name of the C library's function, where that is all there is to it.
std::string_view float_function(Scalar op) {
  using enum Scalar;
  switch (op) {
    case kRoundTf32: return "drop_bits<13>";
    case kAbs: return "fabs";
    case kFloor: return "floor";
    case kCeil: return "ceil";
    case kRound: return "rint";
    case kSqrt: return "sqrt";
    case kExp: return "exp";
    case kExpm1: return "expm1";
    case kLog: return "log";
    case kLog1p: return "log1p";
    case kSigmoid: return "logistic";
    case kTanh: return "tanh";
    case kErf: return "erf";
    case kSin: return "sin";
    case kCos: return "cos";
    case kTan: return "tan";
    case kAsin: return "asin";
    case kAcos: return "acos";
    case kAtan: return "atan";
    case kSinh: return "sinh";
    case kCosh: return "cosh";
    case kAsinh: return "asinh";
    case kAcosh: return "acosh";
    case kAtanh: return "atanh";
    case kPow: return "pow";
    case kFmod: return "fmod";
    default: return "";
  }
}

/// The text for `op`, in which {0}, {1} and {2} are the operands.
std::string_view pattern(Scalar op, bool floats) {
  using enum Scalar;
  switch (op) {
    case kNeg: return floats ? "-{0}" : "0 - u64({0})";
    case kAbs: return "{0} > 0 ? u64({0}) : 0 - u64({0})";
    case kAdd: return floats ? "{0} + {1}" : "u64({0}) + u64({1})";
    case kSub: return floats ? "{0} - {1}" : "u64({0}) - u64({1})";
    case kMul: return floats ? "{0} * {1}" : "u64({0}) * u64({1})";
    case kDiv: return floats ? "{0} / {1}" : "whole_quotient({0}, {1})";
    case kPow: return "whole_power({0}, {1})";
    case kFmod: return "whole_remainder({0}, {1})";
    case kMax: return "larger({0}, {1})";
    case kMin: return "smaller({0}, {1})";
    case kMulOrZero: return "{0} == 0 || {1} == 0 ? 0 : {0} * {1}";
    case kBitAnd: return "{0} & {1}";
    case kBitOr: return "{0} | {1}";
    case kBitXor: return "{0} ^ {1}";
    case kShiftLeft: return "u64({1}) < 64 ? u64({0}) << {1} : 0";
    case kShiftRight: return "u64({1}) < 64 ? {0} >> {1} : {0} >> 63 >> 1";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessEqual: return "{0} <= {1}";
    default: return "{0} != 0 ? {1} : {2}";
  }
}

std::string cast_expression(DType from, DType to, const std::string& value) {
  if (to == DType::kBool) return value + " != 0";
  if (is_half(to)) return fmt::format("{}(float({}))", type_name(to), value);
  if (!is_float(from) || is_float(to)) return fmt::format("{}({})", type_name(to), value);
  return fmt::format("{0}({2} != {2} ? 0 : {1}({2}))", type_name(to), type_name(compute_type(to)), value);
}

}  // namespace

std::string_view prelude() { return kPrelude; }

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::kF32: return "float";
    case DType::kF64: return "double";
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kBool: return "bool";
    case DType::kI8: return "i8";
    case DType::kU8: return "u8";
    case DType::kI16: return "short";
    case DType::kU16: return "u16";
    case DType::kI32: return "int";
    case DType::kU32: return "unsigned";
    case DType::kU64: return "u64";
    default: return "i64";
  }
}

std::string scalar_expression(Scalar op, DType type, DType result, const std::vector<std::string>& args) {
  if (op == Scalar::kCast) return cast_expression(type, result, args[0]);
  if (is_float(type) && !float_function(op).empty())
    return fmt::format("{}({})", float_function(op), fmt::join(args, ", "));
  return fmt::format(fmt::runtime(pattern(op, is_float(type))), args[0], args[args.size() / 2], args.back());
}

}  // namespace halfwise::cuda
