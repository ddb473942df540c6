#include "backend/cuda/cache_hints.h"

#include <algorithm>

namespace halfwise::cuda {
namespace {

/// What was written last is still in the GPU's cache. So each operation starts at the end at which the writer of its
/// largest input stopped.
void alternate_directions(const Schedule& schedule, const std::vector<Operation>& operations, std::span<LaunchSequence> launches) {
  std::vector<bool> ends_at_last(schedule.buffers.size(), false);
  for (size_t index = 0; index < operations.size(); ++index) {
    const std::vector<View> reads = operations[index].reads();
    const auto largest = std::ranges::max_element(reads, {}, [&](const View& view) {
      const Buffer& buffer = schedule.buffers[view.buffer];
      return buffer.is_constant() ? 0 : buffer.elements;
    });
    const bool backward = largest != reads.end() && ends_at_last[largest->buffer];
    for (auto& launch : launches[index].list) {
      if (auto* kernel = std::get_if<KernelLaunch>(&launch)) kernel->backward = backward;
    }
    for (const View& view : operations[index].writes()) ends_at_last[view.buffer] = !backward;
  }
}

/// Each kernel with weights asks for those of the next.
void chain_weights(std::span<LaunchSequence> launches) {
  KernelLaunch* last = nullptr;
  for (LaunchSequence& sequence : launches) {
    for (auto& launch : sequence.list) {
      auto* kernel = std::get_if<KernelLaunch>(&launch);
      if (kernel == nullptr) continue;
      const auto weights = std::ranges::find_if(
          kernel->addresses, [](const auto& address) { return std::holds_alternative<WeightPacking>(address.second); });
      if (weights == kernel->addresses.end()) continue;
      if (last != nullptr) last->next_weights = std::get<WeightPacking>(weights->second);
      last = kernel;
    }
  }
}

}  // namespace

void add_cache_hints(const GpuSchedule& schedule, std::span<LaunchSequence> launches) {
  alternate_directions(schedule.schedule, schedule.operations, launches);
  chain_weights(launches);
}

}  // namespace halfwise::cuda
