#pragma once

#include <mutex>

#include "backend/cuda/plan.h"
#include "backend/cuda/replay.h"
#include "backend/gpu_backend.h"

namespace halfwise::cuda {

/// Runs a plan on tensors of the host, in memory that it shares with the back end's other programs.
class PlanExecutable final : public Executable {
 public:
  PlanExecutable(const Device& device, Workbench& bench, LaunchPlan plan)
      : device_(device), bench_(bench), plan_(std::move(plan)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs) override;
  std::vector<double> time(std::span<const Tensor> inputs, double seconds, bool transfers) override;
  std::vector<KernelTime> profile(std::span<const Tensor> inputs, bool only_matmuls) override;
  [[nodiscard]] const LaunchPlan& plan() const { return plan_; }

 private:
  Queue fed(std::span<const Tensor> inputs);

  const Device& device_;
  Workbench& bench_;
  LaunchPlan plan_;
  int runs_ = 0;
  std::optional<Replay> replay_;
};

/// `recording` guards the device's stream, on which all contexts record their graphs.
std::unique_ptr<ExecutionContext> make_execution_context(const Device& device, std::mutex& recording);

}  // namespace halfwise::cuda
