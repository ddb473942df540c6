#include "cuda/replay.h"

namespace halfwise::cuda {
namespace {

std::shared_ptr<CUevent_st> make_event() {
  CUevent event = nullptr;
  HALFWISE_CU(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, HALFWISE_SYMBOL(kDriver, cuEventDestroy)};
}

}  // namespace

Replay::Replay(const Device& device, const std::function<void()>& launch)
    : stream_(device.stream()), start_(make_event()), end_(make_event()) {
  CUgraph recorded = nullptr;
  HALFWISE_CU(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    launch();
  } catch (...) {
    HALFWISE_SYMBOL(kDriver, cuStreamEndCapture)(stream_, &recorded);
    throw;
  }
  HALFWISE_CU(cuStreamEndCapture, stream_, &recorded);
  const std::shared_ptr<CUgraph_st> owner(recorded, HALFWISE_SYMBOL(kDriver, cuGraphDestroy));
  CUgraphExec graph = nullptr;
  HALFWISE_CU(cuGraphInstantiateWithFlags, &graph, recorded, 0);
  graph_.reset(graph, HALFWISE_SYMBOL(kDriver, cuGraphExecDestroy));
}

double Replay::seconds() const {
  HALFWISE_CU(cuEventRecord, start_.get(), stream_);
  HALFWISE_CU(cuGraphLaunch, graph_.get(), stream_);
  HALFWISE_CU(cuEventRecord, end_.get(), stream_);
  HALFWISE_CU(cuEventSynchronize, end_.get());
  float milliseconds = 0;
  HALFWISE_CU(cuEventElapsedTime, &milliseconds, start_.get(), end_.get());
  return milliseconds / 1000;
}

}  // namespace halfwise::cuda
