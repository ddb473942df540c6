// Functions on runs of consecutive elements, of which the CPU's generic kernels are made.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "program/scalar.h"
#include "tensor/dtype.h"

namespace halfwise::cpu {

/// out[i] = f(a[i], b[i], c[i]) for `count` elements, each held in its compute_type. `out` may be one of the operands.
using Elementwise = void (*)(const void* a, const void* b, const void* c, void* out, size_t count);

/// Reduces elements into 8-byte totals: FP64 for floats, so that the order of a sum hardly matters.
struct Reducer {
  void (*into_one)(const void* values, size_t count, void* total);
  void (*into_each)(const void* values, size_t count, void* totals);
};

constexpr DType total_type(DType type) { return compute_type(type) == DType::kF32 ? DType::kF64 : compute_type(type); }

/// `op`, which is not kCast, on operands of the compute_type `type`. For kSelect that is the type of the choices.
Elementwise find_elementwise(Scalar op, DType type);
Reducer find_reducer(Scalar op, DType type);

/// out[i] = the largest (kMax) or smallest (kMin) of data[offset + i] over the offsets, for `count` elements.
using WindowReducer = void (*)(const float* data, std::span<const int64_t> offsets, float* out, size_t count);

struct SimdKernels {
  Elementwise (*function)(Scalar op);  // null for the rare functions that are left to the C library
  Elementwise (*rounding)(DType half);
  Reducer (*reducer)(Scalar op);
  WindowReducer (*window_reducer)(Scalar op);
  void (*widen_halves)(const uint16_t* halves, DType dtype, float* out, size_t count);
};
/// The FP32 functions, in the best instruction set that this CPU has.
SimdKernels find_simd_kernels();

}  // namespace halfwise::cpu
