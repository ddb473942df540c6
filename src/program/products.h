// Sums of products on Values. The result has the operands' compute_type. Each throws InputError on unfit shapes.
#pragma once

#include "program/builder.h"

namespace halfwise {

/// NumPy's matmul.
Value matmul(Value a, Value b);
/// Swaps the last two axes.
Value matrix_transpose(Value x);

/// ONNX's Conv, with one to three spatial axes. `bias` may be omitted.
Value conv(Value x, Value weights, Value bias, ConvGeometry geometry);

/// The adjoint of the conv that maps the spatial sizes `sizes` to those of `y`.
Value conv_transpose(Value y, Value weights, ConvGeometry geometry, Dims sizes);

/// What each weight of a conv meets, zero padding included: [N, C, output sizes..., kernel sizes...].
Value patches(Value x, const Dims& kernel, const ConvGeometry& geometry, Value filler);

}  // namespace halfwise
