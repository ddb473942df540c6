#include "backend/cuda/cuda_graph.h"

#include <algorithm>
#include <array>

namespace halfwise::cuda {

std::shared_ptr<CUevent_st> make_event(unsigned flags) {
  CUevent event = nullptr;
  HALFWISE_CU(cuEventCreate, &event, flags);
  return {event, HALFWISE_SYMBOL(kDriver, cuEventDestroy)};
}

CudaGraph::CudaGraph(const Device& device, const std::function<void()>& launch) : stream_(device.stream()) {
  CUgraph recorded = nullptr;
  HALFWISE_CU(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    launch();
  } catch (...) {
    HALFWISE_SYMBOL(kDriver, cuStreamEndCapture)(stream_, &recorded);
    throw;
  }
  HALFWISE_CU(cuStreamEndCapture, stream_, &recorded);
  recorded_.reset(recorded, HALFWISE_SYMBOL(kDriver, cuGraphDestroy));
  CUgraphExec graph = nullptr;
  HALFWISE_CU(cuGraphInstantiateWithFlags, &graph, recorded, 0);
  graph_.reset(graph, HALFWISE_SYMBOL(kDriver, cuGraphExecDestroy));
}

void CudaGraph::launch(CUstream stream) const { HALFWISE_CU(cuGraphLaunch, graph_.get(), stream); }

void CudaGraph::capture(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph outer = nullptr;
  const CUgraphNode* before = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  HALFWISE_CU(cuStreamGetCaptureInfo, stream, &status, nullptr, &outer, &before, &edges, &count);
  CUgraphNode node = nullptr;
  HALFWISE_CU(cuGraphAddChildGraphNode, &node, outer, before, count, recorded_.get());
  HALFWISE_CU(cuStreamUpdateCaptureDependencies, stream, &node, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

double CudaGraph::seconds() const {
  const auto start = make_event();
  const auto end = make_event();
  HALFWISE_CU(cuEventRecord, start.get(), stream_);
  launch(stream_);
  HALFWISE_CU(cuEventRecord, end.get(), stream_);
  HALFWISE_CU(cuEventSynchronize, end.get());
  float milliseconds = 0;
  // cuda.h renames it to a function that drivers before 12.8 lack.
  static const auto kElapsed =
      reinterpret_cast<decltype(&cuEventElapsedTime)>(find_symbol(Library::kDriver, "cuEventElapsedTime"));
  check(kElapsed(&milliseconds, start.get(), end.get()), "cuEventElapsedTime");
  return milliseconds / 1000;
}

double time_ratio(const CudaGraph& first, const CudaGraph& second) {
  std::array<double, 7> ratios = {};
  static_cast<void>(first.seconds());
  for (double& ratio : ratios) {
    const double other = second.seconds();
    ratio = first.seconds() / other;
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() - 2];
}

double seconds_among_repeats(const Device& device, const std::function<void()>& launch) {
  constexpr int kRepeats = 12;
  constexpr double kLong = 5e-3;  // beyond this, one run is measure enough
  const CudaGraph graph(device, [&] {
    for (int repeat = 0; repeat < kRepeats; ++repeat) launch();
  });
  double least = graph.seconds();
  for (int run = 0; run < 4 && least < kLong; ++run) least = std::min(least, graph.seconds());
  return least / kRepeats;
}

}  // namespace halfwise::cuda
