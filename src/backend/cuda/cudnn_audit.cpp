// Checks a cuDNN engine against our direct convolution, bit for bit.
//
// cuDNN's notes on its engines do not tell all: version 9 has some that turn -infinity into 0 when they add a bias, and
// others that round partial sums to FP16. The test data has NaN and infinities, and otherwise values on which FP32 sums
// are exact in any order.
#include <limits>
#include <random>

#include "backend/cuda/kernel_generators.h"
#include "backend/cuda/launch_binder.h"
#include "backend/cuda/source_writer.h"

namespace halfwise::cuda {
namespace {

DeviceMemory test_data(const Device& device, const View& view, bool with_special_values, std::minstd_rand& random) {
  constexpr int64_t kPeriod = 65521;  // a prime, so that no two rows are likely to be alike
  std::vector<float> values(std::min(view.size(), kPeriod));
  // Odd multiples of 1/64: exact in BF16, and never 0, whose product with an infinity would hide the infinity.
  for (float& value : values) value = static_cast<float>(static_cast<int>(random() >> 8 & 63U) * 2 - 63) / 64;
  const size_t unit = size_of(view.dtype);
  DeviceMemory memory = Device::allocate(view.byte_size());
  const Tensor typed = Tensor::of_floats(values, {std::ssize(values)}).converted(view.dtype);
  device.fill(memory.get(), view.byte_size(), {typed.bytes(), typed.byte_size()});
  if (!with_special_values) return memory;
  const auto put = [&](int64_t at, double value) {
    device.upload(memory.get() + at * unit, Tensor::scalar(value, view.dtype).bytes(), unit);
  };
  put(view.size() / 2, std::numeric_limits<double>::infinity());
  put(view.size() - 1, -std::numeric_limits<double>::infinity());
  if (view.size() > view.shape[1]) put(0, std::numeric_limits<double>::quiet_NaN());
  return memory;
}

/// Sets the fault flag if two dense tensors differ.
KernelLaunch comparing_kernel(const View& left, const View& right, const CodegenOptions& options) {
  SourceWriter out(options, Specialization::kAnyLayout, {});
  out.open_kernel_for_each(left.size());
  out.line("const float a = float({}[i]);", out.pointer(left));
  out.line("const float b = float({}[i]);", out.pointer(right));
  out.line("if (a != b && (a == a || b == b)) *{} = 1;", out.pointer(View{kFaultFlag, DType::kI32, 0, {}, {}}));
  return out.finish();
}

}  // namespace

bool LaunchBinder::passes_audit(Step step, const LibraryKernel& launch, const GpuTraits& gpu) {
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): the choice of kernel must be repeatable
  std::vector<DeviceMemory> memories;
  Bindings bindings;
  const auto place = [&](View& view, DeviceMemory memory) {
    view.buffer = static_cast<int>(bindings.buffers.size());
    view.offset = 0;
    bindings.buffers.push_back(memories.emplace_back(std::move(memory)).get());
  };
  for (View& input : step.inputs) place(input, test_data(device_, input, memories.empty(), random));
  const std::vector<const std::byte*> inputs(bindings.buffers.begin(), bindings.buffers.end());
  View theirs = step.output;
  for (View* output : {&step.output, &theirs}) place(*output, Device::allocate(output->byte_size()));
  const DeviceMemory workspace = Device::allocate(launch.workspace_bytes);
  bindings.fault_flag = memories.emplace_back(Device::allocate(sizeof(int))).get();
  int differs = 0;
  device_.upload(bindings.fault_flag, &differs, sizeof(differs));

  Schedule own;
  own.buffers.resize(bindings.buffers.size());
  const CodegenOptions options{own, gpu, {}};
  const LaunchSequence launches{{direct_convolution(operation_of(step).parts[0], options, Specialization::kAnyLayout),
                                 comparing_kernel(step.output, theirs, options)}};
  kernels_.compile({launches}, true);
  launch.enqueue(inputs, bindings.buffers[theirs.buffer], workspace.get());
  bind(launches, options, Trust::kNone).value()(bindings);
  device_.download(&differs, bindings.fault_flag, sizeof(differs));
  return differs == 0;
}

}  // namespace halfwise::cuda
