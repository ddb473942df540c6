// Turns calls, which are data, into launches.
#pragma once

#include "backend/cuda/constants.h"
#include "backend/cuda/convolution.h"
#include "backend/cuda/kernel_cache.h"
#include "backend/cuda/matmul.h"

namespace halfwise::cuda {

/// Where one run has its memory.
struct Queue {
  std::vector<std::byte*> buffers;  // those of the schedule that are not constant
  std::byte* scratch = nullptr;
  std::byte* fault_flag = nullptr;
  std::exception_ptr* failure = nullptr;  // of a function on the host
  bool after_own_kernel = false;          // only then may a kernel start before the one ahead of it has ended
};

/// The launches of one operation.
struct Bound {
  std::vector<std::function<void(Queue&)>> launches;
  size_t scratch_bytes = 0;

  void operator()(Queue& queue) const {
    for (const auto& launch : launches) launch(queue);
  }
};

/// A place in a constant, which it keeps on the GPU, or in a buffer of whichever run.
class Place {
 public:
  Place(const View& view, const Schedule& schedule, Constants& constants);
  explicit Place(DeviceMemory constant) : constant_(std::move(constant)) {}
  [[nodiscard]] std::byte* in(const Queue& queue) const;

 private:
  DeviceMemory constant_;
  int buffer_ = 0;
  int64_t bytes_ = 0;
};

/// The libraries are started only when a call needs them, since that takes longer than all else in loading an engine.
class Binder {
 public:
  explicit Binder(const Device& device) : device_(device) {}

  /// Whether a cuDNN engine is spared its audit; see audit.cpp.
  enum class Trust : uint8_t {
    kNone,
    kOnRecord,  // it passed before, which holds unless cuDNN has changed
    kBlind,     // it is only to be timed
  };
  /// The kernels must have their code. Nothing if a library lacks the algorithm, or that fails its audit.
  std::optional<Bound> bind(const Calls& calls, const Setting& setting, Trust trust);

  [[nodiscard]] KernelCache& kernels() { return kernels_; }
  [[nodiscard]] const KernelCache& kernels() const { return kernels_; }
  [[nodiscard]] Constants& constants() { return constants_; }
  [[nodiscard]] size_t cudnn_version() const { return convolutions_ ? Convolutions::version() : 0; }
  void set_recorded_cudnn_version(size_t version) { recorded_cudnn_version_ = version; }

 private:
  std::function<void(Queue&)> bind(const KernelCall& call, const Schedule& schedule);
  std::function<void(Queue&)> bind(const HostCall& call, const Schedule& schedule);
  std::optional<LibraryLaunch> library_launch(const LibraryCall& call, const Setting& setting, Trust trust);
  bool passes_audit(Step step, const LibraryLaunch& launch, const GpuTraits& gpu);

  const Device& device_;
  KernelCache kernels_{device_};
  Constants constants_{device_};
  std::optional<MatrixProducts> matrices_;
  std::optional<Convolutions> convolutions_;
  std::map<std::pair<std::string, int>, bool> audited_;  // by convolution_id and rank
  size_t recorded_cudnn_version_ = 0;
};

}  // namespace halfwise::cuda
