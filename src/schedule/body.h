// The elementwise work and the folds of one fused kernel, as a straight line of cells over one index space.
#pragma once

#include <optional>
#include <vector>

#include "schedule/schedule.h"

namespace halfwise {

struct Cell {
  enum class Kind : uint8_t { kLoad, kLiteral, kApply, kFold, kProduct };
  Kind kind = Kind::kLoad;
  DType dtype = DType::kUndefined;  // it is held in the compute_type of this
  Scalar op = Scalar::kCast;
  std::array<int, 3> args = {};  // earlier cells
  Tensor literal = {};
  View view = {};
  bool per_row = false;    // there is one value for each result of the folds, and not one for each index
  bool rough = false;      // its node rounds to 16 bits or fewer, so the last digits of FP32 do not matter
  bool saturates = false;  // a cast to INT8 or FP8 that gives the nearest value of the type
  int origin = 0;

  [[nodiscard]] std::span<const int> operands() const;
  [[nodiscard]] bool applies(Scalar scalar) const { return kind == Kind::kApply && op == scalar; }
};

struct Store {
  int cell = 0;
  View view;
  bool per_row = false;
};

/// Each view lists its elements in the row-major order of the index space, under a shape of its own.
struct Body {
  /// Folds run along `length`, which is 1 if there are none. After a product, `inner` is its columns.
  AxisSplit split;
  std::vector<Cell> cells;
  std::vector<Store> stores;

  [[nodiscard]] int64_t rows() const { return split.outer * split.inner; }
  [[nodiscard]] int64_t size() const { return rows() * split.length; }
  [[nodiscard]] bool folds() const { return split.length > 1; }
  /// Those of the loads, and then those of the stores.
  [[nodiscard]] std::vector<View> views() const;
  /// Outer, length and inner; for values that are per row, the length is 1.
  [[nodiscard]] Dims extents(bool per_row) const { return {split.outer, per_row ? 1 : split.length, split.inner}; }
  int add(Cell cell);
};

/// What a Map computes; or, for a product, the storing of its result.
Body body_of(const Step& step);

/// One body that does `first` and then `second`, which takes from registers whatever it would load of `first`'s
/// stores. Nothing unless each index needs only what the same index, or its row, has computed.
std::optional<Body> joined(const Body& first, const Body& second);

/// Makes all that reads the body's product read op(product, operand) instead.
void follow_product(Body& body, Scalar op, Cell operand);

/// Drops the stores, and the cells that `result` does not need. That cell is then the last.
void keep_only(Body& body, int result);

/// Skips each node's rounding of its own result where only this body reads it. A Cast of the model's is kept.
/// The cells that quantize become one cast.
void relax(Body& body);

}  // namespace halfwise
