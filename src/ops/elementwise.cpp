// Arithmetic, comparisons, logic and casts.
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

template <Scalar kOp>
Value unary(const Call& call) {
  return apply(kOp, call[0]);
}

/// Two operands, or any number for the variadic operators.
template <Scalar kOp>
Value folded(const Call& call) {
  Value result = call[0];
  for (const Value& next : call.inputs(1)) result = apply(kOp, result, next);
  return result;
}

Value power(const Call& call) {
  const Value base = call[0];
  const Value exponent = call[1];
  if (exponent.size() == 1 && exponent.rank() <= base.rank() && call.builder().is_static(exponent)) {
    const double number = call.builder().known(exponent).to_doubles()[0];
    if (number == 2) return square(base);
    if (number == 3) return square(base) * base;
  }
  if (!is_float(base.dtype()) && is_float(exponent.dtype()))
    return apply(Scalar::kPow, cast(base, DType::kF64), exponent);
  return apply(Scalar::kPow, base, exponent);
}

Value modulo(const Call& call) {
  const Value divisor = call[1];
  const Value remainder = apply(Scalar::kFmod, call[0], divisor);
  if (call.flag("fmod")) return remainder;
  // Python's rule: the result has the sign of the divisor.
  const Value opposed = select(divisor<0.0, remainder> 0.0, remainder < 0.0);
  return select(opposed, remainder + divisor, remainder);
}

Value clip(const Call& call) {
  Value x = call[0];
  if (const auto* low = call.node().find<float>("min")) x = maximum(x, *low);
  if (const auto* high = call.node().find<float>("max")) x = minimum(x, *high);
  if (call.optional(1)) x = maximum(x, reshape(call[1], {}));
  if (call.optional(2)) x = minimum(x, reshape(call[2], {}));
  return x;
}

Value is_infinite(const Call& call) {
  Value result = filled(call.builder(), 0, DType::kBool, call[0].shape());
  if (call.flag("detect_positive", true)) result = maximum(result, equal(call[0], kInfinite));
  if (call.flag("detect_negative", true)) result = maximum(result, equal(call[0], -kInfinite));
  return result;
}

Values dropout(const Call& call) {
  if (call.optional(2) && call.known_int(2) != 0 &&
      (!call.optional(1) || call.builder().known(call[1]).to_doubles() != std::vector{0.0})) {
    throw InputError("it is in training mode; export the model after model.eval()");
  }
  return {call[0], filled(call.builder(), 1, DType::kBool, call[0].shape())};
}

/// Every node's result is cast to its declared type, which is all that most Casts have to do.
Value converted(const Call& call) { return saturating_cast(call, call[0], call.output_type()); }

}  // namespace

void add_elementwise(Operators& ops) {
  using enum Scalar;

  ops.add("Identity", [](const Call& c) { return c[0]; });
  ops.add("Cast", converted);
  ops.add("CastLike", converted);
  ops.add("Dropout", dropout);

  ops.add("Abs", unary<kAbs>);
  ops.add("Acos", unary<kAcos>);
  ops.add("Acosh", unary<kAcosh>);
  ops.add("Asin", unary<kAsin>);
  ops.add("Asinh", unary<kAsinh>);
  ops.add("Atan", unary<kAtan>);
  ops.add("Atanh", unary<kAtanh>);
  ops.add("Ceil", unary<kCeil>);
  ops.add("Cos", unary<kCos>);
  ops.add("Cosh", unary<kCosh>);
  ops.add("Erf", unary<kErf>);
  ops.add("Exp", unary<kExp>);
  ops.add("Expm1", unary<kExpm1>);
  ops.add("Floor", unary<kFloor>);
  ops.add("Log", unary<kLog>);
  ops.add("Log1p", unary<kLog1p>);
  ops.add("Neg", unary<kNeg>);
  ops.add("Round", unary<kRound>);
  ops.add("Sigmoid", unary<kSigmoid>);
  ops.add("Sin", unary<kSin>);
  ops.add("Sinh", unary<kSinh>);
  ops.add("Sqrt", unary<kSqrt>);
  ops.add("Tan", unary<kTan>);
  ops.add("Tanh", unary<kTanh>);
  ops.add("Reciprocal", [](const Call& c) { return 1.0 / c[0]; });
  ops.add("Sign", [](const Call& c) { return select(c[0] > 0.0, 1.0, select(c[0] < 0.0, -1.0, c[0])); });

  ops.add("Add", folded<kAdd>);
  ops.add("Sum", folded<kAdd>);
  ops.add("Sub", folded<kSub>);
  ops.add("Mul", folded<kMul>);
  ops.add("Div", folded<kDiv>);
  ops.add("Max", folded<kMax>);
  ops.add("Min", folded<kMin>);
  ops.add("Mean", [](const Call& c) { return folded<kAdd>(c) / static_cast<double>(c.inputs().size()); });
  ops.add("Pow", power);
  ops.add("Mod", modulo);
  ops.add("Clip", clip);

  ops.add("Equal", folded<kEqual>);
  ops.add("Less", folded<kLess>);
  ops.add("LessOrEqual", folded<kLessEqual>);
  ops.add("Greater", [](const Call& c) { return c[0] > c[1]; });
  ops.add("GreaterOrEqual", [](const Call& c) { return c[0] >= c[1]; });
  ops.add("IsNaN", [](const Call& c) { return is_nan(c[0]); });
  ops.add("IsInf", is_infinite);
  ops.add("Where", [](const Call& c) { return select(c[0], c[1], c[2]); });

  ops.add("And", folded<kMin>);
  ops.add("Or", folded<kMax>);
  ops.add("Not", [](const Call& c) { return logical_not(c[0]); });
  ops.add("Xor", [](const Call& c) { return logical_not(equal(c[0], c[1])); });
  ops.add("BitwiseAnd", folded<kBitAnd>);
  ops.add("BitwiseOr", folded<kBitOr>);
  ops.add("BitwiseXor", folded<kBitXor>);
  ops.add("BitwiseNot", [](const Call& c) { return -c[0] - 1.0; });
  ops.add("BitShift", [](const Call& c) {
    return apply(c.text("direction", "") == "LEFT" ? kShiftLeft : kShiftRight, c[0], c[1]);
  });
}

}  // namespace halfwise
