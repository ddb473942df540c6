#include "backend/cuda/executable.h"

#include <cstring>

namespace halfwise::cuda {
namespace {

size_t bytes_of(const Endpoint& endpoint) { return endpoint.view.size() * size_of(endpoint.dtype); }

}  // namespace

Queue PlanExecutable::fed(std::span<const Tensor> inputs) {
  device_.make_current();
  Queue queue = bench_.queue_for(plan_.schedule, plan_.scratch_bytes);
  for (const auto& [view, dtype, index] : plan_.schedule.inputs)
    device_.upload(queue.buffers[view.buffer], inputs[index].bytes(), inputs[index].byte_size());
  return queue;
}

std::vector<Tensor> PlanExecutable::run(std::span<const Tensor> inputs) {
  const Queue queue = fed(inputs);
  constexpr int kRunsBeforeRecording = 2;  // most programs of a search run only a few times
  if (runs_++ == kRunsBeforeRecording) replay_.emplace(device_, [&] { plan_.launch(queue); });
  if (replay_) {
    replay_->launch(device_.stream());
  } else {
    plan_.launch(queue);
  }
  if (const int fault = bench_.take_fault(device_.stream())) throw IndexError(plan_.schedule.origins[fault - 1]);
  std::vector<Tensor> outputs;
  for (const auto& [view, dtype, index] : plan_.schedule.outputs) {
    const Tensor& output = outputs.emplace_back(dtype, view.shape);
    device_.download(output.bytes(), plan_.outputs[index].in(queue), output.byte_size());
  }
  return outputs;
}

std::vector<double> PlanExecutable::time(std::span<const Tensor> inputs, double seconds, bool transfers) {
  // The arena reuses the inputs' memory, so they get their own: each run must see the same data.
  Queue queue = fed(inputs);
  std::vector<DeviceMemory> kept;
  std::vector<std::shared_ptr<void>> host;
  for (const Endpoint& input : plan_.schedule.inputs) {
    queue.buffers[input.view.buffer] = kept.emplace_back(Device::allocate(bytes_of(input))).get();
    device_.upload(kept.back().get(), inputs[input.index].bytes(), bytes_of(input));
    if (transfers)
      std::memcpy(host.emplace_back(Device::allocate_pinned(bytes_of(input))).get(), inputs[input.index].bytes(),
                  bytes_of(input));
  }
  for (const Endpoint& output : plan_.schedule.outputs)
    host.push_back(transfers ? Device::allocate_pinned(bytes_of(output)) : nullptr);
  const Replay replay(device_, [&] {
    for (size_t index = 0; transfers && index < kept.size(); ++index)
      device_.upload(kept[index].get(), host[index].get(), bytes_of(plan_.schedule.inputs[index]));
    plan_.launch(queue);
    for (const Endpoint& output : plan_.schedule.outputs) {
      if (!transfers || bytes_of(output) == 0) continue;
      HALFWISE_CU(cuMemcpyDtoHAsync, host[kept.size() + output.index].get(),
                  address_of(plan_.outputs[output.index].in(queue)), bytes_of(output), device_.stream());
    }
  });
  return repeat_for(seconds, [&] { return replay.seconds(); });
}

std::vector<KernelTime> PlanExecutable::profile(std::span<const Tensor> inputs, bool only_matmuls) {
  std::vector<KernelTime> times;
  const Queue start = fed(inputs);
  for (const auto& [bound, description] : plan_.entries) {
    Queue queue = start;
    if (only_matmuls && description.multiply_adds == 0) {
      bound(queue);  // the next ones are timed on real data
      continue;
    }
    times.push_back(description);
    times.back().seconds = seconds_among_repeats(device_, [&, &launch = bound] { launch(queue); });
  }
  static_cast<void>(bench_.take_fault(device_.stream()));  // a scatter that is repeated changes its result
  return times;
}

}  // namespace halfwise::cuda
