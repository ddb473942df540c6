// The elementwise work and the reductions of one fused kernel, as a straight line of expressions over one index space.
#pragma once

#include <optional>
#include <vector>

#include "schedule/schedule.h"

namespace halfwise {

struct Store {
  int expr = 0;
  View view;
  bool per_row = false;
};

/// Each view lists its elements in the row-major order of the index space, under a shape of its own.
struct Body {
  /// Reductions run along `length`, which is 1 if there are none. After a GEMM, `inner` is its columns.
  AxisSplit split;
  std::vector<Expression> exprs;
  std::vector<Store> stores;

  [[nodiscard]] int64_t rows() const { return split.outer * split.inner; }
  [[nodiscard]] int64_t size() const { return rows() * split.length; }
  [[nodiscard]] bool reduces() const { return split.length > 1; }
  /// Whether anything is computed for each index, or reduced, from the result of a reduction.
  [[nodiscard]] bool revisits() const;
  /// Those of the loads, and then those of the stores.
  [[nodiscard]] std::vector<View> views() const;
  /// Whether each view can be cut into outer, length and inner.
  [[nodiscard]] bool is_addressable() const;
  /// Whether a kernel has the registers and the arguments for it.
  [[nodiscard]] bool is_small() const;
  /// Outer, length and inner; for values that are per row, the length is 1.
  [[nodiscard]] Dims extents(bool per_row) const { return {split.outer, per_row ? 1 : split.length, split.inner}; }
  /// The expression that `expr` is, before any casts to FP32. Those include the roundings that are skipped.
  [[nodiscard]] int unrounded(int expr) const;
  /// Returns its place. A load that the body has already is not added again.
  int add(Expression expr);
};

/// What a Map or a Gather computes; or, for a GEMM, the storing of its result.
Body body_of(const Step& step);

/// One body that does `first` and then `second`, which takes from registers whatever it would load of `first`'s
/// stores. Nothing unless each index needs only what the same index, or its row, has computed.
std::optional<Body> joined(const Body& first, const Body& second);

/// Makes all that reads the body's accumulator read op(accumulator, operand) instead.
void apply_to_accumulator(Body& body, Scalar op, Expression operand);

/// The same body with `change` made to each view; nothing if that gives nothing for one.
std::optional<Body> with_views(Body body, const std::function<std::optional<View>(const View&)>& change);

/// Drops the expressions that no store needs.
void drop_unused(Body& body);

/// Drops the stores, and the expressions that `result` does not need. That expression is then the last.
void keep_only(Body& body, int result);

/// Skips each node's rounding of its own result where only this body reads it. A Cast of the model's is kept.
/// The expressions that quantize become one cast.
void skip_inner_roundings(Body& body);

}  // namespace halfwise
