#include "backend/cuda/launch_list.h"

#include <utility>

namespace halfwise::cuda {

RunMemory::RunMemory(const Device& device) : arena(device) {
  HALFWISE_CU(cuMemsetD32Async, address_of(fault_flag.get()), 0, 1, device.stream());
  HALFWISE_CU(cuStreamSynchronize, device.stream());
}

Bindings RunMemory::bindings_for(const Schedule& schedule, size_t scratch_bytes) {
  std::byte* base = arena.get(schedule.arena_bytes + scratch_bytes);
  Bindings bindings{{}, base + schedule.arena_bytes, fault_flag.get(), &failure};
  bindings.buffers.reserve(schedule.buffers.size());
  for (const Buffer& buffer : schedule.buffers) bindings.buffers.push_back(base + buffer.offset);
  return bindings;
}

int RunMemory::take_fault(CUstream stream) {
  int fault = 0;
  HALFWISE_CU(cuMemcpyDtoHAsync, &fault, address_of(fault_flag.get()), sizeof(fault), stream);
  HALFWISE_CU(cuStreamSynchronize, stream);
  if (fault != 0) {
    HALFWISE_CU(cuMemsetD32Async, address_of(fault_flag.get()), 0, 1, stream);
    HALFWISE_CU(cuStreamSynchronize, stream);
  }
  if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  return fault;
}

}  // namespace halfwise::cuda
