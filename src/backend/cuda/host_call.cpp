// Work on the host in the middle of a run. It is queued as a kernel is, and so can be part of a CUDA graph.

#include "backend/cuda/launch_binder.h"

namespace halfwise::cuda {
namespace {

struct HostWork {
  Step step;
  std::vector<std::shared_ptr<std::byte>> memories;  // of the inputs, and then of the output
  std::exception_ptr* failure = nullptr;
};

void do_host_work(void* argument) {
  const HostWork& work = *static_cast<HostWork*>(argument);
  std::vector<const std::byte*> inputs;
  for (size_t index = 0; index < work.step.inputs.size(); ++index) inputs.push_back(work.memories[index].get());
  try {
    run_on_host(work.step, inputs, work.memories.back().get());
  } catch (...) {
    if (!*work.failure) *work.failure = std::current_exception();
  }
}

}  // namespace

std::function<void(Bindings&)> LaunchBinder::bind(const HostCall& call, const Schedule& schedule) {
  const auto work = std::make_shared<HostWork>(HostWork{call.step, {}});
  std::vector<View> views = call.step.inputs;
  views.push_back(call.step.output);
  std::vector<Address> places;
  for (const View& view : views) {
    places.emplace_back(view, schedule, constants_);
    work->memories.push_back(Device::allocate_pinned(view.byte_size()));
  }
  return [work, places, stream = device_.stream()](Bindings& bindings) {
    work->failure = bindings.failure;
    for (size_t index = 0; index + 1 < places.size(); ++index) {
      if (const size_t bytes = work->step.inputs[index].byte_size(); bytes > 0)
        HALFWISE_CU(cuMemcpyDtoHAsync, work->memories[index].get(), address_of(places[index].in(bindings)), bytes,
                    stream);
    }
    HALFWISE_CU(cuLaunchHostFunc, stream, do_host_work, work.get());
    HALFWISE_CU(cuMemcpyHtoDAsync, address_of(places.back().in(bindings)), work->memories.back().get(),
                work->step.output.byte_size(), stream);
    bindings.after_own_kernel = false;
  };
}

}  // namespace halfwise::cuda
