// Matmuls and convolutions, in FP32.
#pragma once

#include "backend/cpu/gemm_shape.h"
#include "backend/cpu/task.h"

namespace halfwise::cpu {

/// All of a GEMM's weights as the FP32 panels that its kernel reads. `weights` is their first element.
Tensor pack_weights(const GemmShape& shape, const std::byte* weights, DType dtype);

/// The task's inputs are the step's, and then the epilogue's loads.
/// The step's second input may have any float type, and is packed piece by piece on each run, unless `packed` is given.
Task make_gemm_task(const Step& step, GemmShape shape, const Epilogue& epilogue, Tensor packed);

}  // namespace halfwise::cpu
