// Sums of products on Values. The result has the operands' compute_type. Each throws InputError on unfit shapes.
#pragma once

#include "program/builder.h"

namespace halfwise {

/// NumPy's matmul. int16 is the type of bytes less their zero point, and must stay within 255 of 0.
Value matmul(Value a, Value b);
/// Swaps the last two axes.
Value matrix_transpose(Value x);

/// ONNX's Conv, with one to three spatial axes. `bias` may be omitted.
Value conv(Value x, Value weights, Value bias, ConvGeometry geometry);

/// The adjoint of the conv that maps the spatial sizes `sizes` to those of `y`.
Value conv_transpose(Value y, Value weights, ConvGeometry geometry, Dims sizes);

/// A conv without a bias, as a matmul of its patches. `shape` is the result's.
Value conv_by_patches(Value x, Value weights, const ConvGeometry& geometry, const Dims& shape);

/// What each weight of a conv meets, zero padding included: [N, C, output sizes..., kernel sizes...].
Value patches(Value x, const Dims& kernel, const ConvGeometry& geometry, Value filler);

}  // namespace halfwise
