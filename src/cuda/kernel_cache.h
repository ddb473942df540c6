#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/device.h"
#include "cuda/kernel_source.h"

namespace halfwise::cuda {

/// The generated kernels that are loaded on a device, by their source.
class KernelCache {
 public:
  explicit KernelCache(const Device& device) : device_(device) {}
  ~KernelCache();
  KernelCache(const KernelCache&) = delete;
  KernelCache& operator=(const KernelCache&) = delete;

  /// The launch of each kernel. Those not seen before are compiled, on all cores. `fault` is the flag's address.
  std::vector<Launch> prepare(const std::vector<GeneratedKernel>& kernels, std::byte* fault);

 private:
  void load(const std::vector<std::string>& sources);

  const Device& device_;
  std::vector<CUmodule> modules_;
  std::unordered_map<std::string, CUfunction> functions_;
};

}  // namespace halfwise::cuda
