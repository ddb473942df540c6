// Elementwise arithmetic and reductions on Values, with NumPy's broadcasting.
//
// Results have the compute_type of their operands and are not rounded: that takes a cast. Exact operations, such as
// maximum and select, keep their operands' type. The exceptions are those that the builder's KernelStyle makes.
#pragma once

#include "program/builder.h"

namespace halfwise {

/// A Value, or a number that takes its type from the other operand.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): the point is to write x * 2
  Operand(Value given) : value(given) {}
  Operand(double given) : number(given) {}
  // NOLINTEND(google-explicit-constructor)
  Value value;
  double number = 0;
};

/// ONNX's Cast.
Value cast(Value x, DType dtype);
/// Like cast, but a 16-bit value that is wanted as FP32 is left as it is, since arithmetic reads it as FP32 anyway.
Value fit(Value x, DType dtype);
/// An FP32 value in FP16 if a style `rounds` it, and otherwise the value itself.
Value half_if(bool rounds, Value x);
/// The narrowest type that holds the values of both types.
DType common_type(DType left, DType right);

Value filled(Builder& builder, double number, DType dtype, const Dims& shape = {});

Value apply(Scalar op, Value x);
Value apply(Scalar op, const Operand& left, const Operand& right);
Value select(Value condition, const Operand& if_true, const Operand& if_false);

inline Value operator-(Value x) { return apply(Scalar::kNeg, x); }
inline Value operator+(const Operand& a, const Operand& b) { return apply(Scalar::kAdd, a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return apply(Scalar::kSub, a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return apply(Scalar::kMul, a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return apply(Scalar::kDiv, a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return apply(Scalar::kLess, a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return apply(Scalar::kLess, b, a); }
inline Value operator<=(const Operand& a, const Operand& b) { return apply(Scalar::kLessEqual, a, b); }
inline Value operator>=(const Operand& a, const Operand& b) { return apply(Scalar::kLessEqual, b, a); }
inline Value equal(const Operand& a, const Operand& b) { return apply(Scalar::kEqual, a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return apply(Scalar::kMax, a, b); }
inline Value minimum(const Operand& a, const Operand& b) { return apply(Scalar::kMin, a, b); }
inline Value clamp(Value x, const Operand& low, const Operand& high) { return minimum(maximum(x, low), high); }
inline Value mul_or_zero(const Operand& a, const Operand& b) { return apply(Scalar::kMulOrZero, a, b); }
inline Value logical_not(Value x) { return equal(x, 0.0); }
inline Value is_nan(Value x) { return logical_not(equal(x, x)); }
inline Value abs(Value x) { return apply(Scalar::kAbs, x); }
inline Value floor(Value x) { return apply(Scalar::kFloor, x); }
inline Value sqrt(Value x) { return apply(Scalar::kSqrt, x); }
inline Value exp(Value x) { return apply(Scalar::kExp, x); }
inline Value log(Value x) { return apply(Scalar::kLog, x); }
inline Value tanh(Value x) { return apply(Scalar::kTanh, x); }
inline Value sigmoid(Value x) { return apply(Scalar::kSigmoid, x); }
inline Value square(Value x) { return x * x; }

/// The result of folding no elements.
Tensor identity_of(Scalar op, DType dtype);
/// Reduces `axes` with kAdd, kMul, kMax or kMin, and keeps them with size 1.
Value reduce(Scalar op, Value x, Dims axes);
inline Value sum(Value x, const Dims& axes) { return reduce(Scalar::kAdd, x, axes); }
Value mean(Value x, const Dims& axes);
/// Reduces every axis, to a scalar.
Value reduce_all(Scalar op, Value x);

Value scan(Scalar op, Value x, int64_t axis);
Value sort_positions(Value x, int64_t axis, bool descending);

}  // namespace halfwise
