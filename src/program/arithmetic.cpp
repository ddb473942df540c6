#include "program/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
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

Value elementwise(Scalar op, std::vector<Value> args, DType dtype) {
  Dims shape;
  for (const Value& arg : args) shape = broadcast_shapes(shape, arg.shape());
  for (Value& arg : args) arg = broadcast(arg, shape);
  return args[0].builder().emit(prim::Elementwise{op}, args, dtype, shape);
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
  const bool long_sum = op == Scalar::kAdd && x.size() > kSumBlock * element_count(shape);
  if (x.builder().half_sums() && long_sum && widened(x.dtype()) == DType::kF32) return sum_in_half(x, axes);
  return x.builder().emit(prim::Reduce{op, std::move(axes)}, {x}, dtype, shape);
}

Value mean(Value x, const Dims& axes) {
  const Value total = sum(x, axes);
  const int64_t count = total.size() == 0 ? 1 : x.size() / total.size();
  return count == 1 ? total : total / static_cast<double>(count);
}

Value reduce_all(Scalar op, Value x) { return reshape(reduce(op, x, sequence(0, x.rank())), {}); }

Value scan(Scalar op, Value x, int64_t axis) {
  const Value wide = cast(x, compute_type(x.dtype()));
  const bool in_half = x.builder().half_sums() && op == Scalar::kAdd && wide.dtype() == DType::kF32;
  return x.builder().emit(prim::Scan{op, normalize_axis(axis, x.rank())}, {wide}, in_half ? DType::kF16 : wide.dtype(),
                          x.shape());
}

Value sort_positions(Value x, int64_t axis, bool descending) {
  const prim::Sort sort{normalize_axis(axis, x.rank()), descending};
  return x.builder().emit(sort, {cast(x, compute_type(x.dtype()))}, DType::kI64, x.shape());
}

}  // namespace halfwise
