#include "runtime/devices.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"

namespace halfwise {
namespace {

Evaluator evaluator(Backend& backend, Numerics numerics) {
  return [&backend, numerics](const Program& program, std::span<const Tensor> inputs) {
    return backend.compile(program, numerics)->run(inputs);
  };
}

}  // namespace

Devices::Devices(DeviceChoice choice, int threads) : cpu_(make_cpu_backend(threads)) {
  if (choice == DeviceChoice::kCpu) return;
  try {
    gpu_ = make_cuda_backend();
  } catch (const InputError& missing) {
    if (choice == DeviceChoice::kCuda)
      throw InputError("cannot use --device cuda: {}, or use --device cpu", missing.what());
  }
}

std::unique_ptr<Builder> Devices::builder(std::span<const Tensor> inputs, Backend& backend, Numerics numerics) const {
  auto builder = std::make_unique<Builder>(inputs, evaluator(*cpu_, numerics), evaluator(backend, numerics));
  builder->allow_flexible_products(backend.kind() == "cpu");
  if (!numerics.exact) builder->allow_quantized_operands(backend.quantized_types());
  return builder;
}

}  // namespace halfwise
