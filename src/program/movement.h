// Operations on Values that move elements and change none. Negative axes count from the end.
// Each throws InputError if the shapes do not fit.
#pragma once

#include <vector>

#include "program/builder.h"

namespace halfwise {

Value reshape(Value x, const Dims& shape);
Value broadcast(Value x, const Dims& shape);
/// Axis i of the result is axis order[i] of x.
Value transpose(Value x, const Dims& order);
Value move_axis(Value x, int64_t from, int64_t to);
Value unsqueeze(Value x, int64_t axis);
Value squeeze(Value x, int64_t axis);
/// A vector, shaped to broadcast along `axis` of a tensor of `rank` axes.
Value along(Value vector, int64_t axis, int64_t rank);

/// `count` elements of an axis: start, start + step, ...
Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
Value flip(Value x, int64_t axis);
/// Every run of `size` elements, `dilation` apart, that starts at a multiple of `stride`. See prim::Window.
Value window(Value x, int64_t axis, int64_t size, int64_t stride, int64_t dilation);

Value concat(const std::vector<Value>& parts, int64_t axis);
/// Joins equal shapes along a new axis.
Value stack(std::vector<Value> parts, int64_t axis);
/// Adds copies of the scalar `filler` at both ends of an axis. A negative amount removes elements.
Value pad(Value x, int64_t axis, int64_t before, int64_t after, Value filler);

/// ONNX's Gather: the axis is replaced by the axes of `indices`.
Value gather(Value data, int64_t axis, Value indices);
/// See prim::Scatter. `indices` is a vector.
Value scatter(Value data, int64_t axis, Value indices, Value updates, Scalar op);

/// A constant int64 vector.
Value int_vector(Builder& builder, const Dims& values);
/// 0, 1, ... along `axis` of a tensor of `shape`, as int64, shaped to broadcast.
Value positions(Builder& builder, const Dims& shape, int64_t axis);

}  // namespace halfwise
