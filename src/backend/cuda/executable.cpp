#include "backend/cuda/executable.h"

#include <cstring>

namespace halfwise::cuda {

Bindings CudaExecutable::fed(std::span<const Tensor> inputs) {
  device_.make_current();
  Bindings bindings = memory_.bindings_for(launches_.schedule, launches_.scratch_bytes);
  for (const auto& [view, dtype, index] : launches_.schedule.inputs)
    device_.upload(bindings.buffers[view.buffer], inputs[index].bytes(), inputs[index].byte_size());
  return bindings;
}

std::vector<Tensor> CudaExecutable::run(std::span<const Tensor> inputs) {
  const Bindings bindings = fed(inputs);
  constexpr int kRunsBeforeRecording = 2;  // most programs of a search run only a few times
  if (runs_++ == kRunsBeforeRecording) graph_.emplace(device_, [&] { launches_.launch(bindings); });
  if (graph_) {
    graph_->launch(device_.stream());
  } else {
    launches_.launch(bindings);
  }
  if (const int fault = memory_.take_fault(device_.stream())) throw IndexError(launches_.schedule.origins[fault - 1]);
  std::vector<Tensor> outputs;
  for (const auto& [view, dtype, index] : launches_.schedule.outputs) {
    const Tensor& output = outputs.emplace_back(dtype, view.shape);
    device_.download(output.bytes(), launches_.outputs[index].in(bindings), output.byte_size());
  }
  return outputs;
}

std::vector<double> CudaExecutable::time(std::span<const Tensor> inputs, double seconds, bool transfers) {
  // The arena reuses the inputs' memory, so they get their own: each run must see the same data.
  Bindings bindings = fed(inputs);
  std::vector<DeviceMemory> kept;
  std::vector<std::shared_ptr<void>> host;
  for (const Endpoint& input : launches_.schedule.inputs) {
    bindings.buffers[input.view.buffer] = kept.emplace_back(Device::allocate(input.view.byte_size())).get();
    device_.upload(kept.back().get(), inputs[input.index].bytes(), input.view.byte_size());
    if (transfers)
      std::memcpy(host.emplace_back(Device::allocate_pinned(input.view.byte_size())).get(), inputs[input.index].bytes(),
                  input.view.byte_size());
  }
  for (const Endpoint& output : launches_.schedule.outputs)
    host.push_back(transfers ? Device::allocate_pinned(output.view.byte_size()) : nullptr);
  const CudaGraph graph(device_, [&] {
    for (size_t index = 0; transfers && index < kept.size(); ++index)
      device_.upload(kept[index].get(), host[index].get(), launches_.schedule.inputs[index].view.byte_size());
    launches_.launch(bindings);
    for (const Endpoint& output : launches_.schedule.outputs) {
      if (!transfers || output.view.byte_size() == 0) continue;
      HALFWISE_CU(cuMemcpyDtoHAsync, host[kept.size() + output.index].get(),
                  address_of(launches_.outputs[output.index].in(bindings)), output.view.byte_size(), device_.stream());
    }
  });
  return repeat_for(seconds, [&] { return graph.seconds(); });
}

std::vector<KernelTime> CudaExecutable::profile(std::span<const Tensor> inputs, bool only_matmuls) {
  std::vector<KernelTime> times;
  const Bindings start = fed(inputs);
  for (const auto& [bound, description] : launches_.entries) {
    Bindings bindings = start;
    if (only_matmuls && description.multiply_adds == 0) {
      bound(bindings);  // the next ones are timed on real data
      continue;
    }
    times.push_back(description);
    times.back().seconds = seconds_among_repeats(device_, [&, &launch = bound] { launch(bindings); });
  }
  static_cast<void>(memory_.take_fault(device_.stream()));  // a scatter that is repeated changes its result
  return times;
}

}  // namespace halfwise::cuda
