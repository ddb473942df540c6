#pragma once

#include <memory>

#include "backend/cuda/device.h"
#include "schedule/schedule.h"

struct cublasLtContext;

namespace halfwise::cuda {

/// Matmuls through cuBLASLt. Sums are in FP32 from end to end, and 16-bit operands use the tensor cores.
class CublasMatmuls {
 public:
  explicit CublasMatmuls(const Device& device);
  /// The algorithm that cuBLASLt ranks at `rank`; nothing if it has fewer.
  [[nodiscard]] std::optional<LibraryKernel> prepare(const Step& step, Numerics numerics, int rank) const;

 private:
  const Device& device_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace halfwise::cuda
