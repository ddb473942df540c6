#pragma once

#include "program/program.h"

namespace halfwise {

/// Whether the numerics round the factors of an FP32 instruction to TF32. `weights` is the shape of its second.
///
/// cuDNN has no TF32 kernel for a depthwise convolution, and the runtimes whose kernels were measured use cuDNN. Of any
/// other that is not known. All else is taken to use TF32, since the choice depends on the shapes and the version.
inline bool takes_tf32(const Instruction& instruction, const Dims& weights, Numerics numerics) {
  const auto* conv = instruction.as<prim::Conv>();
  const auto* transposed = instruction.as<prim::ConvTranspose>();
  const bool is_depthwise =
      (conv != nullptr && conv->geometry.groups > 1 && weights[1] == 1) ||
      (transposed != nullptr && transposed->geometry.groups > 1 && weights[0] == transposed->geometry.groups);
  return numerics.tf32 && !(is_depthwise && numerics.styles != nullptr && !numerics.styles->runtime.empty());
}

}  // namespace halfwise
