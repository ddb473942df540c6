#include "runtime/device_runner.h"

#include <optional>

namespace halfwise {

Runner::Compiled DeviceRunner::program_for(const std::vector<Dims>& shapes) {
  constexpr size_t kMostShapes = 1024;
  {
    const std::scoped_lock lock(looking_);
    const auto found = std::ranges::find(programs_, shapes, &Runner::Compiled::shapes);
    if (found != programs_.end()) return *found;
  }
  const std::scoped_lock lock(compiling_);
  Runner::Compiled program = runner_.compile_for_shapes(shapes);
  const std::scoped_lock listing(looking_);
  if (programs_.size() == kMostShapes) programs_.pop_front();
  return programs_.emplace_back(std::move(program));
}

std::vector<DeviceTensor> DeviceRunner::run(std::span<const DeviceTensor> inputs) {
  const std::vector<Port>& ports = runner_.model().graph.inputs;
  if (inputs.size() != ports.size())
    throw InputError("{} tensors are given for {} inputs; give one for each", inputs.size(), ports.size());
  std::vector<Dims> shapes;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].dtype != ports[index].dtype)
      throw InputError("the input '{}' is {}, and the model takes {}; convert it first", ports[index].name,
                       name_of(inputs[index].dtype), name_of(ports[index].dtype));
    shapes.push_back(inputs[index].shape);
  }
  std::optional<Runner::Compiled> program;
  try {
    if (runner_.host_nodes().empty()) program = program_for(shapes);
  } catch (const InputError&) {
    // Lowering needs the data, or else it will fail again with the data.
  }
  return program && runner_.host_nodes().empty() ? run_on_device(*program, inputs) : run_through_host(inputs);
}

std::vector<void*> DeviceRunner::staging_for(const std::vector<DeviceTensor>& tensors) {
  constexpr size_t kAlignment = ExecutionContext::kAlignment;
  std::vector<size_t> offsets = {0};
  for (const DeviceTensor& tensor : tensors)
    offsets.push_back(offsets.back() + (tensor.byte_size() / kAlignment + 1) * kAlignment);
  if (!context_ || offsets.back() > staging_bytes_) {
    context_.reset();  // its graphs hold the old addresses
    staging_.reset();
    staging_bytes_ = offsets.back() + offsets.back() / 2;
    staging_ = gpu_.allocate(staging_bytes_);
    context_ = gpu_.create_context();
  }
  std::vector<void*> places(tensors.size());
  for (size_t index = 0; index < places.size(); ++index)
    places[index] = static_cast<std::byte*>(staging_.get()) + offsets[index];
  return places;
}

std::vector<DeviceTensor> DeviceRunner::run_on_device(const Runner::Compiled& program,
                                                      std::span<const DeviceTensor> inputs) {
  std::vector<DeviceTensor> tensors(inputs.begin(), inputs.end());
  for (size_t index = 0; index < program.output_shapes.size(); ++index) {
    const DType dtype = runner_.types().at(runner_.model().graph.outputs[index].name);
    DeviceTensor& output = tensors.emplace_back(DeviceTensor{dtype, program.output_shapes[index], nullptr});
    output.memory = gpu_.allocate(output.byte_size());
  }
  const std::vector<void*> places = staging_for(tensors);
  for (size_t index = 0; index < inputs.size(); ++index)
    gpu_.copy(places[index], inputs[index].memory.get(), inputs[index].byte_size());
  context_->enqueue(program.executable, std::span(places).first(inputs.size()),
                    std::span(places).subspan(inputs.size()), nullptr);
  for (size_t index = inputs.size(); index < tensors.size(); ++index)
    gpu_.copy(tensors[index].memory.get(), places[index], tensors[index].byte_size());
  context_->synchronize(nullptr);
  return {tensors.begin() + std::ssize(inputs), tensors.end()};
}

DeviceTensor DeviceRunner::upload(const Tensor& tensor) {
  DeviceTensor copy{tensor.dtype(), tensor.shape(), gpu_.allocate(tensor.byte_size())};
  gpu_.copy(copy.memory.get(), tensor.bytes(), tensor.byte_size());
  return copy;
}

std::vector<DeviceTensor> DeviceRunner::run_through_host(std::span<const DeviceTensor> inputs) {
  std::vector<Tensor> copies;
  for (const DeviceTensor& input : inputs)
    gpu_.copy(copies.emplace_back(input.dtype, input.shape).bytes(), input.memory.get(), input.byte_size());
  std::vector<DeviceTensor> outputs;
  for (const Tensor& result : runner_.run(copies)) outputs.push_back(upload(result));
  if (!context_) context_ = gpu_.create_context();
  context_->synchronize(nullptr);
  return outputs;
}

}  // namespace halfwise
