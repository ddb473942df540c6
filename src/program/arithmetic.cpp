#include "program/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "program/function_formulas.h"
#include "program/half_sums.h"
#include "program/movement.h"
#include "tensor/element.h"

namespace halfwise {
namespace {

/// A number beside `other`: of the same type if that holds it exactly, so that exact operations keep the type.
Value resolve(const Operand& operand, Value other) {
  if (operand.value) return operand.value;
  const Tensor narrow = Tensor::scalar(operand.number, other.dtype());
  if (narrow.to_doubles()[0] == operand.number) return other.builder().constant(narrow);
  return filled(other.builder(), operand.number, compute_type(other.dtype()));
}

bool is_half_step(Scalar op, const std::vector<Value>& args) {
  const Builder& builder = args[0].builder();
  const KernelStyle& style = builder.style();
  return style.steps || (style.squares && op == Scalar::kMul && args[0].id() == args[1].id()) ||
         (style.parameters && std::ranges::any_of(args, [&](Value arg) { return builder.is_parameter(arg); }));
}

bool is_square(Value x) {
  const Instruction& step = x.instruction().is_cast() ? x.builder()[x.instruction().args[0]] : x.instruction();
  const auto* elementwise = step.as<prim::Elementwise>();
  return elementwise != nullptr && elementwise->op == Scalar::kMul && step.args[0] == step.args[1];
}

Value elementwise(Scalar op, std::vector<Value> args, DType dtype) {
  const bool in_half = dtype == DType::kF32 && !is_exact(op) && is_half_step(op, args);
  const bool twice = args.size() == 2 && args[0].id() == args[1].id();
  for (size_t index = 0; index < args.size(); ++index)
    args[index] = twice && index == 1 ? args[0] : half_if(in_half, args[index]);
  Dims shape;
  for (const Value& arg : args) shape = broadcast_shapes(shape, arg.shape());
  for (Value& arg : args) arg = broadcast(arg, shape);
  return half_if(in_half, args[0].builder().emit(prim::Elementwise{op}, args, dtype, shape));
}

bool is_for_floats(Scalar op) { return op >= Scalar::kSqrt && op <= Scalar::kAtanh; }

bool is_for_integers(Scalar op) { return op >= Scalar::kBitAnd && op <= Scalar::kShiftRight; }

}  // namespace

Tensor identity_of(Scalar op, DType dtype) {
  if (!is_exact(op)) return Tensor::scalar(op == Scalar::kMul ? 1 : 0, dtype);
  const double infinity = std::numeric_limits<double>::infinity();
  Tensor result = Tensor::scalar(op == Scalar::kMin ? infinity : -infinity, dtype);
  visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      result.elements<T>()[0] = op == Scalar::kMin ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    }
  });
  return result;
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.builder().emit(prim::Elementwise{Scalar::kCast}, {x}, dtype, x.shape());
}

Value fit(Value x, DType dtype) { return dtype == DType::kF32 && is_half(x.dtype()) ? x : cast(x, dtype); }

Value half_if(bool rounds, Value x) { return rounds && x.dtype() == DType::kF32 ? cast(x, DType::kF16) : x; }

DType common_type(DType left, DType right) {
  if (left == right) return left;
  if (left == DType::kBool || right == DType::kBool) return left == DType::kBool ? right : left;
  if (left == DType::kF64 || right == DType::kF64) return DType::kF64;
  if (is_float(left) || is_float(right)) return DType::kF32;
  return left == DType::kU64 || right == DType::kU64 ? DType::kU64 : DType::kI64;
}

Value filled(Builder& builder, double number, DType dtype, const Dims& shape) {
  return broadcast(builder.constant(Tensor::scalar(number, dtype)), shape);
}

Value apply(Scalar op, Value x) {
  if (!is_float(x.dtype())) {
    if (is_for_floats(op)) return apply(op, cast(x, DType::kF64));
    if (op != Scalar::kNeg && op != Scalar::kAbs) return x;  // integers are whole already
  }
  if (const Value spelled = widened(x.dtype()) == DType::kF32 ? by_formula(op, x) : Value()) return spelled;
  return elementwise(op, {x}, is_exact(op) && is_float(x.dtype()) ? x.dtype() : compute_type(x.dtype()));
}

Value apply(Scalar op, const Operand& left, const Operand& right) {
  const Value a = resolve(left, right.value);
  const Value b = resolve(right, left.value);
  const DType type = common_type(a.dtype(), b.dtype());
  if (is_for_integers(op) && (is_float(type) || type == DType::kBool)) {
    throw InputError("a bitwise operator is given {} operands", name_of(type));
  }
  const DType result = is_exact(op) ? type : compute_type(type);
  return elementwise(op, {fit(a, type), fit(b, type)}, is_comparison(op) ? DType::kBool : result);
}

Value select(Value condition, const Operand& if_true, const Operand& if_false) {
  const Value a = if_true.value || if_false.value ? resolve(if_true, if_false.value)
                                                  : filled(condition.builder(), if_true.number, DType::kF32);
  const Value b = resolve(if_false, a);
  const DType type = common_type(a.dtype(), b.dtype());
  return elementwise(Scalar::kSelect, {cast(condition, DType::kBool), fit(a, type), fit(b, type)}, type);
}

Value reduce(Scalar op, Value x, Dims axes) {
  Dims shape = x.shape();
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, x.rank());
    shape[axis] = 1;
  }
  if (shape == x.shape()) return x;
  const DType dtype = is_exact(op) ? x.dtype() : compute_type(x.dtype());
  if (x.size() == 0) return broadcast(x.builder().constant(identity_of(op, dtype)), shape);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const KernelStyle style =
      op == Scalar::kAdd && widened(x.dtype()) == DType::kF32 ? x.builder().style() : KernelStyle();
  if (style.sum_block > 0 && x.size() > style.sum_block * element_count(shape)) return sum_in_half(x, axes);
  return half_if(style.sums, x.builder().emit(prim::Reduce{op, std::move(axes)}, {x}, dtype, shape));
}

Value mean(Value x, const Dims& axes) {
  const Value total = sum(x, axes);
  const int64_t count = total.size() == 0 ? 1 : x.size() / total.size();
  if (count == 1) return total;
  const KernelStyle& style = x.builder().style();
  const Value divisor = half_if(style.sums, resolve(static_cast<double>(count), total));
  return half_if(is_square(x) ? style.variances : style.means, total / divisor);
}

Value reduce_all(Scalar op, Value x) { return reshape(reduce(op, x, sequence(0, x.rank())), {}); }

Value scan(Scalar op, Value x, int64_t axis) {
  const Value wide = cast(x, compute_type(x.dtype()));
  const bool in_half = x.builder().style().sum_block > 0 && op == Scalar::kAdd && wide.dtype() == DType::kF32;
  return x.builder().emit(prim::Scan{op, normalize_axis(axis, x.rank())}, {wide}, in_half ? DType::kF16 : wide.dtype(),
                          x.shape());
}

Value sort_positions(Value x, int64_t axis, bool descending) {
  const prim::Sort sort{normalize_axis(axis, x.rank()), descending};
  return x.builder().emit(sort, {cast(x, compute_type(x.dtype()))}, DType::kI64, x.shape());
}

}  // namespace halfwise
