// A model as `halfwise run` takes it, kept ready.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "commands/runnable_model.h"
#include "driver/run_command.h"
#include "python/bindings.h"
#include "python/keywords.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

/// It runs one sample at a time.
class LoadedEngine {
 public:
  explicit LoadedEngine(const Options& options)
      : runnable_(options, SampleUse::kNone), gpu_(runnable_.session.devices().gpu()) {
    if (gpu_ != nullptr) on_gpu_.emplace(runnable_.runner, *gpu_);
  }

  [[nodiscard]] std::optional<int> gpu() const {
    return gpu_ != nullptr ? std::optional(gpu_->ordinal()) : std::nullopt;
  }

  [[nodiscard]] nb::list ports(bool of_inputs) const {
    nb::list list;
    for (const Port& port : of_inputs ? graph().inputs : graph().outputs) {
      nb::list shape;
      for (const Axis& axis : port.shape.value_or(std::vector<Axis>{}))
        shape.append(axis.size ? nb::cast(*axis.size) : nb::object(to_str(axis.name)));
      list.append(nb::make_tuple(to_str(port.name), to_str(name_of(port.dtype)),
                                 port.shape ? nb::object(nb::tuple(shape)) : nb::none()));
    }
    return list;
  }

  nb::list run(const nb::dict& feed) {
    std::vector<NamedTensor> arrays;
    for (const auto& [name, array] : feed) arrays.push_back({nb::cast<std::string>(name), from_numpy(array)});
    nb::list list;
    for (const Tensor& output : in_turn([&] { return runnable_.runner.run(checked(arrays)); }))
      list.append(to_numpy(output));
    return list;
  }

  /// `capsules` has the inputs that lie on a GPU. `on_host` gives any other by name, and one that cannot be used as it
  /// lies.
  nb::list run_on_gpu(const nb::dict& capsules, const nb::callable& on_host) {
    std::vector<NamedTensor> arrays;
    std::vector<std::optional<DeviceTensor>> resident;
    for (const Port& port : graph().inputs) {
      const nb::str name = to_str(port.name);
      std::optional<DeviceTensor>& tensor =
          resident.emplace_back(capsules.contains(name) ? from_dlpack(capsules[name], gpu_->ordinal()) : std::nullopt);
      if (tensor && tensor->dtype != port.dtype) tensor.reset();
      arrays.push_back({port.name, tensor ? Tensor(tensor->dtype, tensor->shape, nullptr) : from_numpy(on_host(name))});
    }
    const std::vector<DeviceTensor> outputs = in_turn([&] {
      std::vector<DeviceTensor> inputs;
      for (const Tensor& input : checked(arrays)) {
        const std::optional<DeviceTensor>& given = resident[inputs.size()];
        inputs.push_back(given ? *given : on_gpu_->upload(input));
      }
      return on_gpu_->run(inputs);
    });
    nb::list list;
    for (const DeviceTensor& output : outputs) list.append(to_dlpack(output, gpu_->ordinal()));
    return list;
  }

 private:
  [[nodiscard]] const Graph& graph() const { return runnable_.session.model().graph; }

  [[nodiscard]] std::vector<Tensor> checked(const std::vector<NamedTensor>& arrays) const {
    std::vector<Tensor> inputs = bind_inputs(arrays, graph().inputs, "the inputs");
    if (runnable_.file.engine) runnable_.file.engine->range.check(graph().inputs, shapes_of(inputs));
    return inputs;
  }

  template <class Work>
  std::invoke_result_t<Work> in_turn(Work work) {
    const nb::gil_scoped_release release;
    const std::scoped_lock lock(mutex_);
    return work();
  }

  RunnableModel runnable_;
  GpuBackend* gpu_;
  std::optional<DeviceRunner> on_gpu_;
  std::mutex mutex_;
};

void construct(LoadedEngine* engine, const nb::dict& keywords) {
  KeywordOptions given;
  given.set(Command::kRun, KeywordOptions::kBoth, keywords);
  const nb::gil_scoped_release release;
  const MemoryLimit limit = begin_command(Command::kRun, given.options);
  new (engine) LoadedEngine(given.options);
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<LoadedEngine>(module, "Engine")
      .def("__init__", &construct)
      .def("gpu", &LoadedEngine::gpu)
      .def("ports", &LoadedEngine::ports)
      .def("run", &LoadedEngine::run)
      .def("run_on_gpu", &LoadedEngine::run_on_gpu);
}

}  // namespace halfwise
