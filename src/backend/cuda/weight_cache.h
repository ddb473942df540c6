#pragma once

#include <map>

#include "backend/cuda/device.h"
#include "tensor/derived_cache.h"

namespace halfwise::cuda {

/// Weights on the GPU, by their contents. So the programs for all shapes, and the trials of a search, share one copy.
class WeightCache {
 public:
  explicit WeightCache(const Device& device) : device_(device) {}

  DeviceMemory get(const WeightPacking& packing);
  DeviceMemory get(const Tensor& tensor);
  /// Frees what no program holds, and none has asked for since the last sweep.
  void sweep();

 private:
  struct Entry {
    DeviceMemory memory;
    bool wanted = true;
  };

  const Device& device_;
  DerivedCache<std::string> digests_;
  std::map<std::string, Entry> entries_;
};

}  // namespace halfwise::cuda
