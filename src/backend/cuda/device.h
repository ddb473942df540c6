// The GPU itself: its context, stream and memory.
#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backend/cuda/library_loader.h"
#include "backend/cuda/tactic.h"

/// Calls a function of the driver, and throws if it fails.
#define HALFWISE_CU(name, ...) ::halfwise::cuda::check(HALFWISE_SYMBOL(kDriver, name)(__VA_ARGS__), #name)

namespace halfwise::cuda {

void check(CUresult result, const char* call);

/// Memory on the GPU. The pointer is for arithmetic and for kernels only.
using DeviceMemory = std::shared_ptr<std::byte>;

/// A GEMM by a library, which is given the addresses of its views' first elements.
struct LibraryKernel {
  std::function<void(std::span<const std::byte* const> inputs, std::byte* output, std::byte* workspace)> enqueue;
  size_t workspace_bytes = 0;
};
constexpr size_t kMostWorkspaceBytes = size_t{128} << 20;

class Device {
 public:
  /// Takes the primary context of that GPU, of the current one, or of the first. Throws InputError if it is unusable.
  explicit Device(std::optional<int> ordinal = std::nullopt);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const GpuTraits& traits() const { return traits_; }
  [[nodiscard]] CUdevice handle() const { return device_; }
  [[nodiscard]] CUcontext context() const { return context_; }
  /// Everything is queued or recorded on this.
  [[nodiscard]] CUstream stream() const { return stream_; }
  void make_current() const;

  [[nodiscard]] static DeviceMemory allocate(size_t bytes);
  /// Memory that keeps the context alive, and that any thread may free.
  [[nodiscard]] DeviceMemory allocate_lasting(size_t bytes) const;
  /// Memory of the host that the GPU can copy to and from by itself.
  [[nodiscard]] static std::shared_ptr<std::byte> allocate_pinned(size_t bytes);
  /// Both return when the host's memory is free to be used again.
  void upload(std::byte* target, const void* source, size_t bytes) const;
  void download(void* target, const std::byte* source, size_t bytes) const;
  /// Repeats `pattern`, which is on the host, over `bytes`.
  void fill(std::byte* target, size_t bytes, std::span<const std::byte> pattern) const;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  std::string name_;
  GpuTraits traits_;
};

inline CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

}  // namespace halfwise::cuda
