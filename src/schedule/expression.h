#pragma once

#include <array>

#include "schedule/layout.h"

namespace halfwise {

/// What makes a load a gather: each element is further on than its view says, by its index times `stride`.
struct Lookup {
  View indices;  // int64. Negative ones count from `length`
  int64_t length = 0;
  int64_t stride = 0;
};

/// One value of a fused kernel, whose operands are earlier expressions of the same list. The accumulator is the result
/// of a GEMM, that is, of a matmul or a convolution. A Map has only the first three kinds.
struct Expression {
  enum class Kind : uint8_t { kLoad, kLiteral, kApply, kReduce, kAccumulator };
  Kind kind = Kind::kLoad;
  DType dtype = DType::kUndefined;  // it is held in the compute_type of this
  Scalar op = Scalar::kCast;
  std::array<int, 3> args = {};  // a Map's load has the index of the step's input here, and an accumulator of its GEMM
  Tensor literal = {};           // one element, of the compute_type
  View view = {};                // what a Body's load reads
  std::optional<Lookup> lookup = {};
  bool per_row = false;      // there is one value for each result of the reductions, and not one for each index
  bool approximate = false;  // its node rounds to 16 bits or fewer, so the last digits of FP32 do not matter
  bool saturates = false;    // a cast to INT8, UINT8 or FP8 that gives the nearest value of the type
  bool coarse = false;       // x * sigmoid(x), with x first, where only its value in 8 bits matters
  int origin = 0;

  [[nodiscard]] std::span<const int> operands() const {
    return {args.data(), static_cast<size_t>(kind == Kind::kApply ? arity(op) : kind == Kind::kReduce ? 1 : 0)};
  }
  /// Those that it reads.
  [[nodiscard]] std::vector<View*> views() {
    if (kind != Kind::kLoad) return {};
    return lookup ? std::vector{&view, &lookup->indices} : std::vector{&view};
  }
  [[nodiscard]] std::vector<View> views() const {
    if (kind != Kind::kLoad) return {};
    return lookup ? std::vector{view, lookup->indices} : std::vector{view};
  }
  [[nodiscard]] bool applies(Scalar scalar) const { return kind == Kind::kApply && op == scalar; }
};

}  // namespace halfwise
