#include "cuda/audit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace halfwise::cuda {

Audit::Audit(const Device& device, const Step& step, const LibraryLaunch& trusted)
    : device_(device),
      output_view_(step.output),
      output_(Device::allocate(step.output.size() * size_of(step.output.dtype))) {
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): the choice of kernel must be repeatable
  for (const View& input : step.inputs) {
    const Tensor data(DType::kF32, {input.size()});
    const std::span<float> values = data.elements<float>();
    // Odd multiples of 1/64: exact in BF16, and never 0, whose product with an infinity would hide the infinity.
    for (float& value : values) value = static_cast<float>(static_cast<int>(random() >> 8 & 63U) * 2 - 63) / 64;
    if (inputs_.empty()) {
      values[values.size() / 2] = std::numeric_limits<float>::infinity();
      values.back() = -std::numeric_limits<float>::infinity();
      if (input.size() > input.shape[1]) values.front() = std::numeric_limits<float>::quiet_NaN();
    }
    const Tensor typed = data.converted(input.dtype);
    device.upload(inputs_.emplace_back(Device::allocate(typed.byte_size())).get(), typed.bytes(), typed.byte_size());
  }
  expected_ = result_of(trusted);
}

Tensor Audit::result_of(const LibraryLaunch& launch) const {
  std::vector<const std::byte*> addresses;
  addresses.reserve(inputs_.size());
  for (const DeviceMemory& input : inputs_) addresses.push_back(input.get());
  const DeviceMemory workspace = Device::allocate(launch.workspace_bytes);
  launch.queue(addresses, output_.get(), workspace.get());
  const Tensor result(output_view_.dtype, {output_view_.size()});
  device_.download(result.bytes(), output_.get(), result.byte_size());
  return result.converted(DType::kF32);
}

bool Audit::passes(const LibraryLaunch& candidate) const {
  const Tensor result = result_of(candidate);
  return std::ranges::equal(result.elements<float>(), expected_.elements<float>(), [](float got, float wanted) {
    return got == wanted || (std::isnan(got) && std::isnan(wanted));
  });
}

}  // namespace halfwise::cuda
