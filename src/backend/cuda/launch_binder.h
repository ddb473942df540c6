// Gives a tactic's launches, which are plain data, their machine code and addresses.
#pragma once

#include "backend/cuda/cublas_matmul.h"
#include "backend/cuda/cudnn_convolution.h"
#include "backend/cuda/kernel_cache.h"
#include "backend/cuda/weight_cache.h"

namespace halfwise::cuda {

/// Where one run has its memory.
struct Bindings {
  std::vector<std::byte*> buffers;  // those of the schedule that are not constant
  std::byte* scratch = nullptr;
  std::byte* fault_flag = nullptr;
  std::exception_ptr* failure = nullptr;  // of a function on the host
  bool after_own_kernel = false;          // only then may a kernel start before the one ahead of it has ended
};

/// The launches of one operation.
struct BoundLaunches {
  std::vector<std::function<void(Bindings&)>> launches;
  size_t scratch_bytes = 0;

  void operator()(Bindings& bindings) const {
    for (const auto& launch : launches) launch(bindings);
  }
};

/// A place in a constant, which it keeps on the GPU, or in a buffer of whichever run.
class Address {
 public:
  Address(const View& view, const Schedule& schedule, WeightCache& constants);
  explicit Address(DeviceMemory constant) : constant_(std::move(constant)) {}
  [[nodiscard]] std::byte* in(const Bindings& bindings) const;

 private:
  DeviceMemory constant_;
  int buffer_ = 0;
  int64_t bytes_ = 0;
};

/// The libraries are started only when a call needs them, since that takes longer than all else in loading an engine.
class LaunchBinder {
 public:
  explicit LaunchBinder(const Device& device) : device_(device) {}

  /// Whether a cuDNN engine is spared its audit; see audit.cpp.
  enum class Trust : uint8_t {
    kNone,
    kOnRecord,  // it passed before, which holds unless cuDNN has changed
    kBlind,     // it is only to be timed
  };
  /// The kernels must have their code. Nothing if a library lacks the algorithm, or that fails its audit.
  std::optional<BoundLaunches> bind(const LaunchSequence& launches, const CodegenOptions& options, Trust trust);

  [[nodiscard]] KernelCache& kernels() { return kernels_; }
  [[nodiscard]] const KernelCache& kernels() const { return kernels_; }
  [[nodiscard]] WeightCache& constants() { return constants_; }
  [[nodiscard]] size_t cudnn_version() const { return convolutions_ ? CudnnConvolutions::version() : 0; }
  void set_recorded_cudnn_version(size_t version) { recorded_cudnn_version_ = version; }

 private:
  std::function<void(Bindings&)> bind(const KernelLaunch& call, const Schedule& schedule);
  std::function<void(Bindings&)> bind(const HostCall& call, const Schedule& schedule);
  std::optional<LibraryKernel> library_kernel(const LibraryCall& call, const CodegenOptions& options, Trust trust);
  bool passes_audit(Step step, const LibraryKernel& launch, const GpuTraits& gpu);

  const Device& device_;
  KernelCache kernels_{device_};
  WeightCache constants_{device_};
  std::optional<CublasMatmuls> matmuls_;
  std::optional<CudnnConvolutions> convolutions_;
  std::map<std::pair<std::string, int>, bool> audited_;  // by convolution_id and rank
  size_t recorded_cudnn_version_ = 0;
};

}  // namespace halfwise::cuda
