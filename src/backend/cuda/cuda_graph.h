#pragma once

#include "backend/cuda/device.h"

namespace halfwise::cuda {

std::shared_ptr<CUevent_st> make_event(unsigned flags = CU_EVENT_DEFAULT);

/// Launches recorded as a CUDA graph, which then runs with no work on the host.
class CudaGraph {
 public:
  /// Records what `launch` queues on the device's stream, without running it.
  CudaGraph(const Device& device, const std::function<void()>& launch);

  void launch(CUstream stream) const;
  /// Appends a copy to the graph that `stream` is capturing.
  void capture(CUstream stream) const;
  /// Runs the graph, and returns the GPU's time for it.
  [[nodiscard]] double seconds() const;

 private:
  CUstream stream_;
  std::shared_ptr<CUgraph_st> recorded_;
  std::shared_ptr<CUgraphExec_st> graph_;
};

/// The time of `first` over that of `second`, from runs in turn. Noise makes it too high rather than too low.
double time_ratio(const CudaGraph& first, const CudaGraph& second);

/// The seconds that `launch` takes, when it is repeated within one graph, which hides the time to start that.
double seconds_among_repeats(const Device& device, const std::function<void()>& launch);

}  // namespace halfwise::cuda
