// Reductions, running sums and selections along axes.
#include <algorithm>
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

Value without_axes(Value x, const Dims& axes) {
  Dims kept = sequence(0, x.rank());
  for (const int64_t axis : axes) std::erase(kept, normalize_axis(axis, x.rank()));
  return reshape(x, permuted(x.shape(), kept));
}

/// What all the Reduce operators share. `fold` keeps the axes.
Value reduction(const Call& call, Value (*fold)(Value, const Dims&)) {
  Dims axes = call.ints_from(1, "axes").value_or(Dims{});
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = sequence(0, call[0].rank());
  const Value result = fold(call[0], axes);
  return call.flag("keepdims", true) ? result : without_axes(result, axes);
}

template <Scalar kOp>
Value plain_reduction(const Call& call) {
  return reduction(call, [](Value x, const Dims& axes) { return reduce(kOp, x, axes); });
}

Value log_sum_exp(Value x, const Dims& axes) {
  if (x.builder().style().literal) return log(sum(exp(x), axes));
  const Value largest = reduce(Scalar::kMax, x, axes);
  const Value shift = select(abs(largest) < std::numeric_limits<double>::infinity(), largest, 0.0);
  return log(sum(exp(x - shift), axes)) + shift;
}

template <Scalar kOp>
Value arg_extreme(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const Value place = position_of_extreme(kOp, call[0], axis, call.flag("select_last_index"));
  return call.flag("keepdims", true) ? place : squeeze(place, axis);
}

template <Scalar kOp>
Value cumulative(const Call& call) {
  const int64_t axis = call.known_int(1);
  Value x = call.flag("reverse") ? flip(call[0], axis) : call[0];
  if (call.flag("exclusive") && x.size() > 0)
    x = pad(x, axis, 1, -1, filled(call.builder(), kOp == Scalar::kMul ? 1 : 0, x.dtype()));
  x = scan(kOp, x, axis);
  return call.flag("reverse") ? flip(x, axis) : x;
}

/// Each round doubles how many elements every place has taken in, so that no shift has to suit a whole row.
Value cumulative_log_sum_exp(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Value x = call[0];
  for (int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    const Value earlier =
        pad(x, axis, reach, -reach, filled(call.builder(), -std::numeric_limits<double>::infinity(), x.dtype()));
    x = maximum(x, earlier) + apply(Scalar::kLog1p, exp(-abs(select(equal(x, earlier), 0.0, x - earlier))));
  }
  return x;
}

Values top_k(const Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const int64_t count = call.optional(1) ? call.known_int(1) : call.integer("k", 0);
  const Value places = slice(sort_positions(call[0], axis, call.flag("largest", true)), axis, 0, count);
  return {gather_elements(call[0], places, axis), places};
}

}  // namespace

Value position_of_extreme(Scalar op, Value x, int64_t axis, bool last) {
  if (x.size(axis) == 0) throw InputError("an empty axis has no largest or smallest element");
  const Value hit = maximum(equal(x, reduce(op, x, {axis})), is_nan(x));
  const Value places =
      select(hit, positions(x.builder(), x.shape(), axis), last ? 0.0 : static_cast<double>(x.size(axis)));
  return reduce(last ? Scalar::kMax : Scalar::kMin, places, {axis});
}

void add_reductions(Operators& ops) {
  using enum Scalar;
  ops.add("ReduceSum", plain_reduction<kAdd>);
  ops.add("ReduceProd", plain_reduction<kMul>);
  ops.add("ReduceMax", plain_reduction<kMax>);
  ops.add("ReduceMin", plain_reduction<kMin>);
  ops.add("ReduceMean", [](const Call& c) { return reduction(c, mean); });
  ops.add("ReduceLogSumExp", [](const Call& c) { return reduction(c, log_sum_exp); });
  ops.add("ReduceL1",
          [](const Call& c) { return reduction(c, [](Value x, const Dims& axes) { return sum(abs(x), axes); }); });
  ops.add("ReduceL2", [](const Call& c) {
    return reduction(c, [](Value x, const Dims& axes) { return sqrt(sum(square(x), axes)); });
  });
  ops.add("ReduceLogSum",
          [](const Call& c) { return reduction(c, [](Value x, const Dims& axes) { return log(sum(x, axes)); }); });
  ops.add("ReduceSumSquare",
          [](const Call& c) { return reduction(c, [](Value x, const Dims& axes) { return sum(square(x), axes); }); });
  ops.add("ArgMax", arg_extreme<kMax>);
  ops.add("ArgMin", arg_extreme<kMin>);
  ops.add("CumSum", cumulative<kAdd>);
  ops.add("CumProd", cumulative<kMul>);
  ops.add("LogCumSumExp", cumulative_log_sum_exp);
  ops.add("TopK", top_k);
}

}  // namespace halfwise
