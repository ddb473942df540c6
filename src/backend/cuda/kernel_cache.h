#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/device.h"

namespace halfwise::cuda {

/// The machine code of generated kernels, and its functions on a device.
class KernelCache {
 public:
  explicit KernelCache(const Device& device) : device_(device) {}

  /// Whether every kernel of `launches` has its code.
  [[nodiscard]] bool has(const LaunchSequence& launches) const;
  /// Compiles, on all cores, the kernels that have no code yet. With `keep`, `kept` will list them all.
  void compile(const std::vector<LaunchSequence>& all, bool keep);
  /// The kernel must have its code.
  CUfunction function(const std::string& source);

  [[nodiscard]] std::map<std::string, std::string> kept() const;
  void adopt(std::map<std::string, std::string> codes);
  [[nodiscard]] size_t compilations() const { return compilations_; }

 private:
  struct Entry {
    std::string code;
    bool kept = false;
    std::shared_ptr<CUmod_st> loaded = {};
    CUfunction function = nullptr;
  };

  const Device& device_;
  std::map<std::string, Entry> entries_;  // by kernel_id
  size_t compilations_ = 0;
};

}  // namespace halfwise::cuda
