#pragma once

#include <vector>

#include "cuda/device.h"
#include "program/schedule.h"

namespace halfwise::cuda {

/// Checks a library's kernel for a product against our own, bit for bit.
///
/// A library's notes on its kernels do not tell all: cuDNN 9 has engines that turn -infinity into 0 when they add a
/// bias, and others that round partial sums to FP16. The test data has NaN and infinities, and otherwise values on
/// which FP32 sums are exact in any order.
class Audit {
 public:
  Audit(const Device& device, const Step& step, const LibraryLaunch& trusted);
  [[nodiscard]] bool passes(const LibraryLaunch& candidate) const;

 private:
  [[nodiscard]] Tensor result_of(const LibraryLaunch& launch) const;

  const Device& device_;
  View output_view_;
  std::vector<DeviceMemory> inputs_;
  DeviceMemory output_;
  Tensor expected_;
};

}  // namespace halfwise::cuda
