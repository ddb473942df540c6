#pragma once

#include "backend/backend.h"
#include "backend/cuda/arena.h"
#include "backend/cuda/launch_binder.h"

namespace halfwise::cuda {

/// The memory of one run at a time.
struct RunMemory {
  explicit RunMemory(const Device& device);

  /// Addresses for the schedule's buffers, and for `scratch_bytes` more.
  Bindings bindings_for(const Schedule& schedule, size_t scratch_bytes);
  /// Waits for `stream`, and clears the fault flag. Returns the origin that had set it, plus one; or 0. Throws what a
  /// function on the host has thrown.
  [[nodiscard]] int take_fault(CUstream stream);

  Arena arena;
  std::exception_ptr failure;
  DeviceMemory fault_flag = Device::allocate(sizeof(int));
};

/// A program as the launches that were chosen for it.
struct LaunchList {
  struct Entry {
    BoundLaunches bound;
    KernelTime description;
  };

  Schedule schedule;  // with its buffers' places, but not their contents, nor its steps
  std::vector<Entry> entries;
  std::vector<Address> outputs;
  size_t scratch_bytes = 0;

  void launch(Bindings bindings) const {
    for (const Entry& entry : entries) entry.bound(bindings);
  }
};

}  // namespace halfwise::cuda
