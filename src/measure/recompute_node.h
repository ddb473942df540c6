// Computing a node of an FP32 lowering a second time, beside the first, with some of its roundings.
#pragma once

#include <limits>
#include <vector>

#include "ops/lowering.h"
#include "program/arithmetic.h"
#include "rewrite/retype.h"

namespace halfwise {

inline Value is_finite(Value x) { return abs(x) < std::numeric_limits<double>::infinity(); }
inline Value largest_finite(Value x) { return reduce_all(Scalar::kMax, select(is_finite(x), abs(x), 0.0)); }
/// 0 where both are the same infinity.
inline Value difference(Value changed, Value original) {
  return select(equal(changed, original), 0.0, changed - original);
}

/// Calls `visit` for the model's inputs, for those of loop bodies as they are read, and for the outputs of each node,
/// which is then given too. An omitted output is a default Value.
void for_each_tensor(const Lowering& lowering,
                     const std::function<void(const std::string&, Value, const Node*)>& visit);

/// The value that `value` only reshapes or transposes.
Value unviewed(Value value);

/// A weight, or a view of one. It has no adjoint, so its rounding is measured at the node that reads it.
bool is_weight(Value value);
/// Such a value in 16 bits. The rounded weight is shared with the retyper's graphs.
Value rounded_weight(Value weight, Retyper& retyper, DType half);

/// Whether the node only moves or picks values.
bool is_exact(const Builder& builder, const Visit& visit);

/// Whether the node has a matmul or a convolution that the numerics run in TF32, if it is FP32.
bool takes_tf32(const Builder& builder, const Visit& visit, Numerics numerics);

/// Whether TF32, FP16 sums or a kernel style, if `numerics` has them, can change the node's result.
bool is_affected(const Builder& builder, const Visit& visit, Numerics numerics);

/// The largest magnitude of each sum, variance or square that the node's kernel style would keep in FP16.
std::vector<Value> largest_half_sums(Builder& builder, const Visit& visit, Numerics numerics);

/// The visit's outputs from other inputs. Should those change a shape, the outputs are NaN, or -1 if integers.
std::vector<Value> recompute_node(Lowering& lowering, const Visit& visit, std::vector<Value> inputs, Numerics numerics);

}  // namespace halfwise
