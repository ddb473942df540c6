#pragma once

#include <cstdint>

namespace halfwise {

/// The functions of single elements that programs are made of. Each computes in the compute_type of its operands
/// and follows IEEE 754 on NaN, infinities, signed zeros and subnormals.
enum class Scalar : uint8_t {
  // One operand.
  kCast,       // to the result's type; this is the rounding primitive
  kRoundTf32,  // to TF32's digits, staying FP32
  kNeg,
  kAbs,
  kFloor,
  kCeil,
  kRound,  // to the nearest integer, ties to even
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSigmoid,
  kTanh,
  kErf,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  // Two operands.
  kAdd,
  kSub,
  kMul,
  kDiv,  // integers: toward zero, and x / 0 is 0
  kPow,
  kFmod,       // the remainder has the sign of the dividend; integers: x % 0 is 0
  kMax,        // NaN if either operand is; of two equal operands, the second
  kMin,        // likewise
  kMulOrZero,  // 0 if either operand is 0, even if the other is infinite or NaN
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
  kEqual,
  kLess,
  kLessEqual,
  // Three operands.
  kSelect,  // condition ? second : third
};

constexpr int arity(Scalar op) {
  return 1 + static_cast<int>(op >= Scalar::kAdd) + static_cast<int>(op == Scalar::kSelect);
}

constexpr bool is_comparison(Scalar op) {
  return op == Scalar::kEqual || op == Scalar::kLess || op == Scalar::kLessEqual;
}

/// Whether the result is one of the operands, up to its sign. It then needs no rounding, and commutes with rounding.
constexpr bool is_exact(Scalar op) {
  using enum Scalar;
  return op == kNeg || op == kAbs || op == kMax || op == kMin || op == kSelect;
}

}  // namespace halfwise
