#include "program/function_formulas.h"

#include <numbers>

#include "program/arithmetic.h"

namespace halfwise {
namespace {

Value with_sign_of(Value x, Value magnitude) { return select(x < 0.0, -magnitude, magnitude); }

Value tanh_formula(Value x) {
  const Value tail = exp(abs(x) * -2.0);
  return with_sign_of(x, (1.0 - tail) / (1.0 + tail));
}

/// Abramowitz and Stegun, 7.1.26.
Value erf_formula(Value x) {
  const Value t = 1.0 / (1.0 + abs(x) * 0.3275911);
  Value series = t * 1.061405429;
  for (const double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
    series = (series + coefficient) * t;
  return with_sign_of(x, 1.0 - series * exp(-square(x)));
}

Value in_base_two(Scalar op, Value x) {
  const StyleScope plain(x.builder(), {});
  const auto half = [](Value value) { return cast(value, DType::kF16); };
  const auto constant = [&](double number) { return filled(x.builder(), number, DType::kF16); };
  if (op == Scalar::kExp) return half(exp(half(x * constant(std::numbers::log2e)) * std::numbers::ln2));
  return half(half(log(x) * std::numbers::log2e) * constant(std::numbers::ln2));
}

}  // namespace

Value by_formula(Scalar op, Value x) {
  const KernelStyle& style = x.builder().style();
  if (style.base_two && (op == Scalar::kExp || op == Scalar::kLog)) return in_base_two(op, x);
  if (!style.formulas) return {};
  switch (op) {
    case Scalar::kSigmoid: return 1.0 / (1.0 + exp(-x));
    case Scalar::kTanh: return tanh_formula(x);
    case Scalar::kErf: return erf_formula(x);
    case Scalar::kExpm1: return exp(x) - 1.0;
    case Scalar::kLog1p: return log(1.0 + x);
    default: return {};
  }
}

}  // namespace halfwise
