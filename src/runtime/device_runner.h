// Running a model on tensors that are on the GPU already.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/runner.h"

namespace halfwise {

/// A dense row-major array on the GPU.
struct DeviceTensor {
  DType dtype = DType::kUndefined;
  Dims shape;
  std::shared_ptr<void> memory;

  [[nodiscard]] size_t byte_size() const { return element_count(shape) * size_of(dtype); }
};

/// Keeps a program for each set of input shapes. It must not outlive `runner`, whose back end must be `gpu`.
class DeviceRunner {
 public:
  DeviceRunner(Runner& runner, GpuBackend& gpu) : runner_(runner), gpu_(gpu) {}

  /// The inputs have the model's own types, lie on this GPU and may have any alignment. Work on the legacy default
  /// stream is waited for. The outputs are new and complete, and may outlive the runner and the back end.
  /// Only a model with foreign operators, or whose shapes or path depend on the data, goes through the host.
  /// One thread may call this at a time.
  std::vector<DeviceTensor> run(std::span<const DeviceTensor> inputs);

  /// A copy on the GPU, for `run`.
  DeviceTensor upload(const Tensor& tensor);

  /// For an ExecutionContext. Any thread may call this. Throws InputError if no program serves all such inputs.
  Runner::Compiled program_for(const std::vector<Dims>& shapes);

 private:
  std::vector<DeviceTensor> run_on_device(const Runner::Compiled& program, std::span<const DeviceTensor> inputs);
  std::vector<DeviceTensor> run_through_host(std::span<const DeviceTensor> inputs);
  /// A place for each tensor, which is the same in each run with these shapes, so that one CUDA graph serves them all.
  std::vector<void*> staging_for(const std::vector<DeviceTensor>& tensors);

  Runner& runner_;
  GpuBackend& gpu_;
  std::mutex compiling_;
  std::mutex looking_;  // held briefly, so that a known shape never waits for a new one
  std::deque<Runner::Compiled> programs_;
  std::shared_ptr<void> staging_;
  size_t staging_bytes_ = 0;
  std::unique_ptr<ExecutionContext> context_;
};

}  // namespace halfwise
