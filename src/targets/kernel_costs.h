// What the kernels of a runtime take on a GPU, as coefficients for each class of kernel.
#pragma once

#include <array>
#include <cstdint>

#include "targets/target.h"

namespace halfwise {

enum class KernelClass : uint8_t {
  kView,  // no kernel at all
  kElementwise,
  kBroadcast,  // elementwise, with an index or a power to work out
  kMovement,
  kResize,
  kScatter,
  kReduction,
  kRowReduction,
  kExtremum,
  kPool,
  kGlobalPool,
  kSoftmax,
  kLayerNorm,
  kBatchNorm,
  kInstanceNorm,
  kRecurrent,
  kBias,
  kDepthwiseConv,
  // From here on, tensor cores may do the work.
  kPointwiseConv,
  kNarrowConv,  // of few input channels
  kDenseConv,
  kTransposedConv,
  kMatVec,
  kMatMul,
  kBatchedMatMul,
  kUnalignedMatMul,  // its rows are no multiple of 8 long
  kAttention,
};

/// What one kernel has to do.
struct KernelWork {
  KernelClass kind = KernelClass::kView;
  double elements = 0;       // read and written, apart from the weights
  double weights = 0;        // of a matmul or convolution
  double multiply_adds = 0;  // with those of the empty part of a tile
  double steps = 0;          // that a thread takes in turn, however few threads there are
};

/// Seconds for each unit of that work.
struct KernelCost {
  double launch = 0;
  double element = 0;
  double spilled_element = 0;  // in addition, for each that does not fit the cache
  double weight = 0;
  double multiply_add = 0;
  double step = 0;
  // The host's own time, which a CUDA graph saves.
  double host_launch = 0;
  double host_step = 0;
};

/// ONNX Runtime's costs are fitted to its CUDA provider on an H100, and scaled to other GPUs by their data sheets.
/// Those of the other runtimes are from data sheets alone.
class KernelCosts {
 public:
  KernelCosts(const Target& target, bool use_tf32);

  [[nodiscard]] const KernelCost& of(KernelClass kind, bool half) const {
    return costs_[static_cast<size_t>(kind)][half ? 1 : 0];
  }
  [[nodiscard]] double gpu_seconds(const KernelWork& work, bool half) const;
  [[nodiscard]] double host_seconds(const KernelWork& work, bool half) const;
  /// For a node that the CPU runs: the wait for the GPU, the copies both ways, and the work.
  [[nodiscard]] static double fallback_seconds(const KernelWork& work);
  /// The share of one run in fetching that much of the file; 0 unless the runtime's users download it.
  [[nodiscard]] double download_seconds(double bytes) const { return bytes * download_seconds_per_byte_; }

 private:
  std::array<std::array<KernelCost, 2>, static_cast<size_t>(KernelClass::kAttention) + 1> costs_;
  double peak_multiply_adds_;  // in a second, which bounds what a fit says of sizes beyond those measured
  double download_seconds_per_byte_ = 0;
};

/// Whether the runtime's costs were fitted to measurements of it.
bool has_fitted_costs(const Runtime& runtime);

}  // namespace halfwise
