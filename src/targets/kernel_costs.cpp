#include "targets/kernel_costs.h"

#include <algorithm>

namespace halfwise {
namespace {

enum class MathMode : uint8_t { kTf32, kFp16, kFp32, kFp16NoTf32 };

struct FittedCost {
  KernelClass kind;
  MathMode mode;
  KernelCost cost;
};

using enum KernelClass;
using enum MathMode;
// A class has no row for a mode without TF32 if that setting does not change it.
constexpr auto kFittedOnH100 = std::to_array<FittedCost>({
#include "targets/kernel_costs_h100.inc"
});

const FittedCost* find_fitted(KernelClass kind, MathMode mode) {
  const auto* found =
      std::ranges::find_if(kFittedOnH100, [&](const FittedCost& row) { return row.kind == kind && row.mode == mode; });
  return found == kFittedOnH100.end() ? nullptr : found;
}

double peak_multiply_adds(const Gpu& gpu, bool tensor_cores) {
  return tensor_cores ? gpu.half_multiply_adds_per_second : gpu.wide_multiply_adds_per_second;
}

KernelCost fitted_cost(const Target& target, KernelClass kind, bool half, bool use_tf32) {
  // use_tf32=0 takes the tensor cores from FP16 convolutions too.
  const MathMode mode = half ? (use_tf32 ? kFp16 : kFp16NoTf32) : (use_tf32 && target.has_tf32() ? kTf32 : kFp32);
  const FittedCost* row = find_fitted(kind, mode);
  if (row == nullptr) row = find_fitted(kind, half ? kFp16 : kTf32);

  const Gpu& h100 = Target("onnxruntime", "h100").gpu();
  const double memory = h100.bytes_per_second / target.gpu().bytes_per_second;
  const bool tensor_cores = kind >= kPointwiseConv && (row->mode == kFp16 || row->mode == kTf32);
  KernelCost cost = row->cost;
  cost.element *= memory;
  cost.spilled_element *= memory;
  cost.weight *= memory;
  cost.multiply_add *= peak_multiply_adds(h100, tensor_cores) / peak_multiply_adds(target.gpu(), tensor_cores);
  return cost;
}

KernelCost data_sheet_cost(const Gpu& gpu, double launch, KernelClass kind, bool half, bool tf32) {
  constexpr double kEfficiency = 0.65;  // of the peak rate, as cuDNN reaches on an H200
  if (kind == kView) return {};
  const bool tensor_cores = (kind >= kPointwiseConv || kind == kRecurrent) && (half || tf32);
  const double rate = kEfficiency * peak_multiply_adds(gpu, tensor_cores) / (tensor_cores && !half ? 2 : 1);
  const double element = (half ? 2 : 4) / gpu.bytes_per_second;
  return {.launch = launch,
          .element = element,
          .weight = element,
          .multiply_add = 1 / rate,
          .step = kind == kRecurrent ? 2 * launch : 0};
}

/// Unless a GPU is named, that of a laptop. Shaders have no tensor cores, and gain a little from FP16.
Gpu as_webgpu_uses(const Target& target) {
  Gpu gpu = target.names_gpu() ? target.gpu() : Gpu{"", 100e9, 1e12, 0, false};
  gpu.half_multiply_adds_per_second = 1.5 * gpu.wide_multiply_adds_per_second;
  return gpu;
}

}  // namespace

bool has_fitted_costs(const Runtime& runtime) { return runtime.name == "onnxruntime"; }

KernelCosts::KernelCosts(const Target& target, bool use_tf32)
    : peak_multiply_adds_(target.gpu().half_multiply_adds_per_second) {
  constexpr double kCudaLaunch = 1.2e-6;  // of an empty kernel in a CUDA graph
  constexpr double kWebGpuDispatch = 10e-6;
  constexpr double kDownloadBytesPerSecond = 12.5e6;  // 100 Mbit/s
  constexpr double kRunsPerDownload = 100;
  const bool is_webgpu = target.runtime().name == "webgpu";
  const bool tf32 = use_tf32 && target.has_tf32() && target.runtime().name != "halfwise";  // which must be asked for it
  if (is_webgpu) download_seconds_per_byte_ = 1 / kDownloadBytesPerSecond / kRunsPerDownload;
  for (size_t index = 0; index < costs_.size(); ++index) {
    for (const bool half : {false, true}) {
      const auto kind = static_cast<KernelClass>(index);
      KernelCost& cost = costs_[index][half ? 1 : 0];
      if (has_fitted_costs(target.runtime())) {
        cost = fitted_cost(target, kind, half, use_tf32);
      } else if (is_webgpu) {
        cost = data_sheet_cost(as_webgpu_uses(target), kWebGpuDispatch, kind, half, false);
      } else {
        cost = data_sheet_cost(target.gpu(), kCudaLaunch, kind, half, tf32);
      }
    }
  }
}

double KernelCosts::gpu_seconds(const KernelWork& work, bool half) const {
  constexpr double kCachedBytes = 16e6;
  const KernelCost& cost = of(work.kind, half);
  const double spilled = std::max(work.elements - kCachedBytes / (half ? 2 : 4), 0.0);
  const double busy = cost.element * work.elements + cost.spilled_element * spilled + cost.weight * work.weights +
                      cost.multiply_add * work.multiply_adds + cost.step * work.steps;
  return cost.launch + std::max(busy, work.multiply_adds / peak_multiply_adds_);
}

double KernelCosts::host_seconds(const KernelWork& work, bool half) const {
  const KernelCost& cost = of(work.kind, half);
  return cost.host_launch + cost.host_step * work.steps;
}

double KernelCosts::fallback_seconds(const KernelWork& work) {
  constexpr double kWait = 20e-6;
  constexpr double kElement = 1e-9;
  constexpr double kMultiplyAdd = 2e-11;
  return kWait + kElement * work.elements + kMultiplyAdd * work.multiply_adds;
}

}  // namespace halfwise
