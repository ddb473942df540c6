// Products of dequantized operands, done on their 8-bit codes and scaled afterwards.
//
// Each gives nothing unless the builder allows the type, the data has one scale, the weights are constant with at most
// one scale for each channel of the result, and has_kernel_for_codes. UINT8 is for data, beside INT8 weights. The
// operands' shapes must fit each other.
#pragma once

#include "program/builder.h"

namespace halfwise {

Value matmul_of_codes(Value a, Value b);
/// `shape` is the result's.
Value conv_of_codes(Value x, Value weights, const ConvGeometry& geometry, const Dims& shape);

/// For sums over `channels`. Beyond one word, a convolution without dilation takes a half word too.
bool has_kernel_for_codes(int64_t channels, bool is_dense_window);

/// Such a product's data starts at a multiple of this many elements.
constexpr int64_t kCodeWord = 16;

}  // namespace halfwise
