// Sums with an FP16 accumulator, as the builder's style has them: each block of terms is summed exactly, and the
// running total is rounded after each block. These spell them with ordinary primitives, which every back end has.
#pragma once

#include "program/builder.h"

namespace halfwise {

/// `axes` are sorted and distinct, and are kept with size 1.
Value sum_in_half(Value x, const Dims& axes);
Value matmul_in_half(Value a, Value b);

}  // namespace halfwise
