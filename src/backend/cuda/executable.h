#pragma once

#include <mutex>

#include "backend/cuda/cuda_graph.h"
#include "backend/cuda/launch_list.h"
#include "backend/gpu_backend.h"

namespace halfwise::cuda {

/// Runs a launch list on tensors of the host, in memory that it shares with the back end's other programs.
class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Device& device, RunMemory& memory, LaunchList list)
      : device_(device), memory_(memory), launches_(std::move(list)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs) override;
  std::vector<double> time(std::span<const Tensor> inputs, double seconds, bool transfers) override;
  std::vector<KernelTime> profile(std::span<const Tensor> inputs, bool only_matmuls) override;
  [[nodiscard]] const LaunchList& launches() const { return launches_; }

 private:
  Bindings fed(std::span<const Tensor> inputs);

  const Device& device_;
  RunMemory& memory_;
  LaunchList launches_;
  int runs_ = 0;
  std::optional<CudaGraph> graph_;
};

/// `recording` guards the device's stream, on which all contexts record their graphs.
std::unique_ptr<ExecutionContext> make_execution_context(const Device& device, std::mutex& recording);

}  // namespace halfwise::cuda
