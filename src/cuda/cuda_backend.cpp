#include "cuda/cuda_backend.h"

#include <algorithm>

#include "cuda/convolution.h"
#include "cuda/kernel_cache.h"
#include "cuda/matmul.h"
#include "cuda/replay.h"
#include "tensor/derived_cache.h"

namespace halfwise {
namespace {

using cuda::Device;
using cuda::DeviceMemory;
using cuda::Launch;

class CudaBackend final : public Backend {
 public:
  CudaBackend() { cuda::open_library(cuda::Library::kNvrtc); }

  [[nodiscard]] std::string_view kind() const override { return "cuda"; }
  [[nodiscard]] std::string name() const override { return device_.name(); }
  std::unique_ptr<Executable> compile(const Program& program, Numerics numerics) override;

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::byte* fault_flag() const { return fault_.get(); }

  DeviceMemory uploaded(const Tensor& constant) {
    return constants_.get(constant, "", [&] {
      DeviceMemory memory = Device::allocate(constant.byte_size());
      device_.upload(memory.get(), constant.bytes(), constant.byte_size());
      return memory;
    });
  }

  std::byte* arena(size_t bytes) { return arena_.get(bytes); }

  /// A launch for each step: from a library where one serves, otherwise of a generated kernel.
  std::vector<Launch> prepare(const std::vector<Step>& steps, Numerics numerics) {
    const auto is_matmul = [](const Step& step) { return std::holds_alternative<kernel::MatMul>(step.kernel); };
    std::vector<cuda::GeneratedKernel> generated;
    for (const Step& step : steps) {
      if (!is_matmul(step)) generated.push_back(cuda::generate_kernel(step));
    }
    std::vector<Launch> compiled = kernels_.prepare(generated, fault_.get());
    auto next = compiled.begin();
    std::vector<Launch> launches;
    for (const Step& step : steps) {
      Launch& launch = launches.emplace_back(is_matmul(step) ? matrices_.prepare(step, numerics) : std::move(*next++));
      if (std::holds_alternative<kernel::Conv>(step.kernel)) launch = convolutions_.prepare(step, numerics, launch);
    }
    return launches;
  }

 private:
  Device device_;
  cuda::MatrixProducts matrices_{device_};
  cuda::Convolutions convolutions_{device_};
  cuda::KernelCache kernels_{device_};
  DerivedCache<DeviceMemory> constants_;
  DeviceMemory fault_ = Device::allocate(sizeof(int));
  Scratch arena_{Device::allocate};
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(CudaBackend& backend, Schedule schedule, Numerics numerics)
      : backend_(backend),
        schedule_(std::move(schedule)),
        constants_(schedule_.buffers.size()),
        launches_(backend.prepare(schedule_.steps, numerics)) {
    const auto require = [&](const View& view) {
      const Buffer& buffer = schedule_.buffers[view.buffer];
      if (buffer.is_constant()) constants_[view.buffer] = backend.uploaded(buffer.constant);
    };
    for (const Step& step : schedule_.steps) std::ranges::for_each(step.inputs, require);
    for (const Endpoint& output : schedule_.outputs) require(output.view);
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs) override {
    const Device& device = backend_.device();
    device.make_current();
    arena_ = backend_.arena(schedule_.arena_bytes);
    int fault = 0;
    device.upload(backend_.fault_flag(), &fault, sizeof(fault));
    for (const auto& [view, dtype, index] : schedule_.inputs)
      device.upload(address(view), inputs[index].bytes(), inputs[index].byte_size());

    launch_all();

    device.download(&fault, backend_.fault_flag(), sizeof(fault));
    if (fault != 0) throw IndexError(schedule_.origins[fault - 1]);
    std::vector<Tensor> outputs;
    for (const auto& [view, dtype, index] : schedule_.outputs) {
      const Tensor& output = outputs.emplace_back(dtype, view.shape);
      device.download(output.bytes(), address(view), output.byte_size());
    }
    return outputs;
  }

  std::vector<double> time(std::span<const Tensor> inputs, double seconds) override {
    run(inputs);
    const cuda::Replay replay(backend_.device(), [this] { launch_all(); });
    return repeat_for(seconds, [&] { return replay.seconds(); });
  }

  std::map<std::string, double> time_products(std::span<const Tensor> inputs) override {
    constexpr int kRepeats = 8;  // in one graph, which hides the time to launch it
    run(inputs);
    std::map<std::string, std::pair<double, double>> totals;  // seconds and multiply-adds
    for (size_t index = 0; index < launches_.size(); ++index) {
      const Step& step = schedule_.steps[index];
      if (multiply_adds(step) == 0) continue;
      const cuda::Replay replay(backend_.device(), [&] {
        for (int repeat = 0; repeat < kRepeats; ++repeat) launch(index);
      });
      auto& [seconds, count] = totals[schedule_.origins[step.origin]];
      seconds += std::min({replay.seconds(), replay.seconds(), replay.seconds()}) / kRepeats;
      count += static_cast<double>(multiply_adds(step));
    }
    std::map<std::string, double> rates;
    for (const auto& [origin, total] : totals) rates[origin] = total.first / total.second;
    return rates;
  }

 private:
  void launch(size_t index) const {
    const Step& step = schedule_.steps[index];
    std::vector<const std::byte*> operands;
    operands.reserve(step.inputs.size());
    for (const View& input : step.inputs) operands.push_back(address(input));
    launches_[index](operands, address(step.output));
  }

  void launch_all() const {
    for (size_t index = 0; index < launches_.size(); ++index) launch(index);
  }

  [[nodiscard]] std::byte* address(const View& view) const {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    return (buffer.is_constant() ? constants_[view.buffer].get() : arena_ + buffer.offset) +
           view.offset * size_of(view.dtype);
  }

  CudaBackend& backend_;
  Schedule schedule_;
  std::vector<DeviceMemory> constants_;  // by buffer
  std::vector<Launch> launches_;         // by step
  std::byte* arena_ = nullptr;
};

std::unique_ptr<Executable> CudaBackend::compile(const Program& program, Numerics numerics) {
  device_.make_current();
  constants_.sweep();
  return std::make_unique<CudaExecutable>(
      *this, make_schedule(program, {.stores_halves = true, .weights_channels_last = true}), numerics);
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend() { return std::make_unique<CudaBackend>(); }

}  // namespace halfwise
