// Operators that make a tensor from sizes and positions.
#include <cmath>

#include "ops/operators.h"

namespace halfwise {
namespace {

Value constant_of_shape(const Call& call) {
  const Tensor value = call.node().get("value", Tensor::scalar(0, DType::kF32));
  return broadcast(reshape(call.builder().constant(value), {}), call.known_ints(0));
}

Value range(const Call& call) {
  const auto known = [&](size_t index) { return call.builder().known(reshape(call[index], {})).to_doubles()[0]; };
  const double count = std::ceil((known(1) - known(0)) / known(2));
  constexpr double kLongest = 1e12;
  if (!(std::abs(count) < kLongest))
    throw InputError("there is no range from {} to {} by {}", known(0), known(1), known(2));
  const Value steps = positions(call.builder(), {std::max<int64_t>(static_cast<int64_t>(count), 0)}, 0);
  return reshape(call[0], {}) + cast(steps, compute_type(call[0].dtype())) * reshape(call[2], {});
}

/// How far above the main diagonal each element of the last two axes is.
Value diagonals(Value x) { return positions(x.builder(), x.shape(), -1) - positions(x.builder(), x.shape(), -2); }

Value triangle(const Call& call) {
  const Operand edge = call.optional(1) ? Operand(reshape(call[1], {})) : Operand(0.0);
  return select(call.flag("upper", true) ? diagonals(call[0]) >= edge : diagonals(call[0]) <= edge, call[0], 0.0);
}

Value one_hot(const Call& call) {
  const int64_t depth = call.known_int(1);
  const int64_t axis = normalize_axis(call.integer("axis", -1), call[0].rank() + 1);
  const Value indices = unsqueeze(cast(call[0], DType::kI64), axis);
  const Value classes = along(positions(call.builder(), {depth}, 0), axis, indices.rank());
  const Value hot = equal(select(indices < 0.0, indices + static_cast<double>(depth), indices), classes);
  return select(hot, slice(call[2], 0, 1, 1), slice(call[2], 0, 0, 1));
}

}  // namespace

void add_generators(Operators& ops) {
  ops.add("ConstantOfShape", constant_of_shape);
  ops.add("Range", range);
  ops.add("EyeLike", [](const Call& c) { return equal(diagonals(c[0]), static_cast<double>(c.integer("k", 0))); });
  ops.add("Trilu", triangle);
  ops.add("OneHot", one_hot);
}

}  // namespace halfwise
