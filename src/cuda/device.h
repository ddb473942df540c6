// The GPU itself: its context, stream and memory.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "cuda/libraries.h"

/// Calls a function of the driver, and throws if it fails.
#define HALFWISE_CU(name, ...) ::halfwise::cuda::check(HALFWISE_SYMBOL(kDriver, name)(__VA_ARGS__), #name)

namespace halfwise::cuda {

void check(CUresult result, const char* call);

/// Memory on the GPU. The pointer is for arithmetic and for kernels only.
using DeviceMemory = std::shared_ptr<std::byte>;

/// Queues one step, given the addresses of its views' first elements.
using Launch = std::function<void(std::span<const std::byte* const> inputs, std::byte* output)>;

class Device {
 public:
  /// Makes the first GPU's primary context current. Throws InputError if there is no usable GPU.
  Device();
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }
  /// The compute capability as one number: 90 for 9.0.
  [[nodiscard]] int architecture() const { return architecture_; }
  [[nodiscard]] CUstream stream() const { return stream_; }
  void make_current() const;

  [[nodiscard]] static DeviceMemory allocate(size_t bytes);
  /// Both return when the host's memory is free to be used again.
  void upload(std::byte* target, const void* source, size_t bytes) const;
  void download(void* target, const std::byte* source, size_t bytes) const;

  /// Scratch memory that the libraries share.
  static constexpr size_t kWorkspaceBytes = size_t{128} << 20;
  [[nodiscard]] std::byte* workspace() const { return workspace_.get(); }

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::string name_;
  int architecture_ = 0;
  DeviceMemory workspace_;
};

}  // namespace halfwise::cuda
