#include "runtime/devices.h"

#include <array>
#include <charconv>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"

namespace halfwise {
namespace {

Evaluator evaluator(Backend& backend, Numerics numerics) {
  return [&backend, numerics](const Program& program, std::span<const Tensor> inputs) {
    return backend.compile(program, numerics)->run(inputs);
  };
}

/// Of "1" or "cuda:1".
std::optional<int> ordinal_in(std::string_view name) {
  if (name.starts_with("cuda:")) name.remove_prefix(name.find(':') + 1);
  int number = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  return end == name.data() + name.size() && number >= 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

Devices::Devices(std::string_view device, int threads) : cpu_(make_cpu_backend(threads)) {
  if (device == "cpu") return;
  const bool is_auto = device == "auto" || device == "0";
  const std::optional<int> ordinal = ordinal_in(device);
  if (!is_auto && device != "cuda" && !ordinal)
    throw InputError("there is no --device '{}'; use auto, cpu or cuda, or a GPU's number", device);
  try {
    gpu_ = make_cuda_backend(ordinal);
  } catch (const InputError& missing) {
    if (!is_auto) throw InputError("cannot use --device cuda: {}, or use --device cpu", missing.what());
  }
}

std::unique_ptr<Builder> Devices::builder(std::span<const Tensor> inputs, Backend& backend, Numerics numerics) const {
  auto builder = std::make_unique<Builder>(inputs, evaluator(*cpu_, numerics), evaluator(backend, numerics));
  builder->allow_flexible_matmuls(backend.kind() == "cpu");
  builder->keep_weights_packed(numerics.exact);  // an engine expands once what its kernels cannot read
  if (!numerics.exact) {
    builder->skip_static_roundings(true);
    builder->allow_quantized_operands(backend.quantized_types());
    builder->allow_block_codes(!backend.quantized_types().empty());  // the same tensor cores have both
  }
  return builder;
}

}  // namespace halfwise
