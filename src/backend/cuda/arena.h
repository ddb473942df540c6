#pragma once

#include <vector>

#include "backend/cuda/device.h"

namespace halfwise::cuda {

/// Working memory that grows without moving, so that the CUDA graphs recorded for smaller shapes stay valid.
/// The GPU must be done with it before it is destroyed.
class Arena {
 public:
  explicit Arena(const Device& device);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// At least `bytes`. Throws InputError if the GPU lacks the memory.
  std::byte* get(size_t bytes);

 private:
  CUmemAllocationProp kind_ = {};
  size_t page_ = 0;
  CUdeviceptr base_ = 0;
  size_t reserved_ = 0;
  size_t mapped_ = 0;
  std::vector<size_t> pieces_;
};

}  // namespace halfwise::cuda
