#pragma once

#include "cuda/device.h"

namespace halfwise::cuda {

/// Launches recorded as a CUDA graph, which then runs with no work on the host.
class Replay {
 public:
  /// Records what `launch` queues on the device's stream, without running it.
  Replay(const Device& device, const std::function<void()>& launch);

  /// Runs the graph, and returns the GPU's time for it.
  [[nodiscard]] double seconds() const;

 private:
  CUstream stream_;
  std::shared_ptr<CUgraphExec_st> graph_;
  std::shared_ptr<CUevent_st> start_;
  std::shared_ptr<CUevent_st> end_;
};

}  // namespace halfwise::cuda
