#include "backend/cuda/device.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/error.h"

namespace halfwise::cuda {
namespace {

const char* describe(CUresult result) {
  const char* text = nullptr;
  HALFWISE_SYMBOL(kDriver, cuGetErrorString)(result, &text);
  return text != nullptr ? text : "unknown error";
}

/// `host`, held to the instructions and the shared memory of an older GPU.
GpuTraits emulated(const GpuTraits& host, const std::string& wanted) {
  std::optional<GpuTraits> older = GpuTraits::of(std::atoi(wanted.c_str()), host.processors);
  if (!older || std::to_string(older->architecture) != wanted ||
      older->architecture >= std::min(host.architecture, 90)) {
    throw InputError(
        "HALFWISE_CUDA_ARCH is '{}'; unset it, or give one of 75, 80, 86, 87 and 89 that is below this GPU's {}",
        wanted, host.architecture);
  }
  older->shared_bytes = std::min(older->shared_bytes, host.shared_bytes);
  older->host_architecture = host.architecture;
  return *older;
}

}  // namespace

void check(CUresult result, const char* call) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw InputError("the GPU is out of memory; free some, use smaller shapes, or use --device cpu");
  }
  if (result != CUDA_SUCCESS) throw InternalError("{} failed: {}", call, describe(result));
}

Device::Device(std::optional<int> ordinal) {
  if (const CUresult started = HALFWISE_SYMBOL(kDriver, cuInit)(0); started != CUDA_SUCCESS) {
    throw InputError("NVIDIA's driver reports '{}'; check that nvidia-smi shows a GPU", describe(started));
  }
  int version = 0;
  HALFWISE_CU(cuDriverGetVersion, &version);
  if (version / 1000 < kOldestCuda) {
    throw InputError("NVIDIA's driver is for CUDA {}, and halfwise needs {} or later; update the driver",
                     version / 1000, kOldestCuda);
  }
  int count = 0;
  HALFWISE_CU(cuDeviceGetCount, &count);
  if (ordinal >= count)
    throw InputError("there is no GPU {}, since CUDA sees only {}; give a number below that", *ordinal, count);
  HALFWISE_CU(cuCtxGetCurrent, &context_);
  if (context_ != nullptr && !ordinal) {
    HALFWISE_CU(cuCtxGetDevice, &device_);
  } else {
    HALFWISE_CU(cuDeviceGet, &device_, ordinal.value_or(0));
  }
  std::array<char, 256> name = {};
  HALFWISE_CU(cuDeviceGetName, name.data(), name.size(), device_);
  name_ = name.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    HALFWISE_CU(cuDeviceGetAttribute, &value, which, device_);
    return value;
  };
  traits_ = {attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
             attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
             attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  constexpr int kTuring = 75;
  if (traits_.architecture < kTuring)
    throw InputError("{} is older than CUDA supports; use a Turing GPU or later", name_);
  if (const char* wanted = std::getenv("HALFWISE_CUDA_ARCH"); wanted != nullptr && *wanted != '\0') {
    traits_ = emulated(traits_, wanted);
    name_ += fmt::format(" as sm_{}", traits_.architecture);
  }
  HALFWISE_CU(cuDevicePrimaryCtxRetain, &context_, device_);
  make_current();
  HALFWISE_CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

Device::~Device() {
  HALFWISE_SYMBOL(kDriver, cuStreamDestroy)(stream_);
  HALFWISE_SYMBOL(kDriver, cuDevicePrimaryCtxRelease)(device_);
}

void Device::make_current() const { HALFWISE_CU(cuCtxSetCurrent, context_); }

DeviceMemory Device::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  HALFWISE_CU(cuMemAlloc, &address, std::max<size_t>(bytes, 1));
  return {std::bit_cast<std::byte*>(address), [](std::byte* memory) {
            HALFWISE_SYMBOL(kDriver, cuMemFree)(std::bit_cast<CUdeviceptr>(memory));
          }};
}

DeviceMemory Device::allocate_lasting(size_t bytes) const {
  make_current();
  DeviceMemory memory = allocate(bytes);
  std::byte* const address = memory.get();
  CUcontext context = nullptr;
  HALFWISE_CU(cuDevicePrimaryCtxRetain, &context, device_);
  return {address, [memory = std::move(memory), context, device = device_](std::byte*) mutable {
            HALFWISE_SYMBOL(kDriver, cuCtxPushCurrent)(context);
            memory.reset();
            HALFWISE_SYMBOL(kDriver, cuCtxPopCurrent)(&context);
            HALFWISE_SYMBOL(kDriver, cuDevicePrimaryCtxRelease)(device);
          }};
}

std::shared_ptr<std::byte> Device::allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  HALFWISE_CU(cuMemAllocHost, &memory, std::max<size_t>(bytes, 1));
  return {static_cast<std::byte*>(memory), HALFWISE_SYMBOL(kDriver, cuMemFreeHost)};
}

void Device::upload(std::byte* target, const void* source, size_t bytes) const {
  if (bytes > 0) HALFWISE_CU(cuMemcpyHtoDAsync, std::bit_cast<CUdeviceptr>(target), source, bytes, stream_);
}

void Device::fill(std::byte* target, size_t bytes, std::span<const std::byte> pattern) const {
  upload(target, pattern.data(), std::min(bytes, pattern.size()));
  for (size_t filled = pattern.size(); filled < bytes; filled *= 2)
    HALFWISE_CU(cuMemcpyDtoDAsync, address_of(target + filled), address_of(target), std::min(filled, bytes - filled),
                stream_);
}

void Device::download(void* target, const std::byte* source, size_t bytes) const {
  if (bytes > 0) HALFWISE_CU(cuMemcpyDtoHAsync, target, std::bit_cast<CUdeviceptr>(source), bytes, stream_);
  HALFWISE_CU(cuStreamSynchronize, stream_);
}

}  // namespace halfwise::cuda
