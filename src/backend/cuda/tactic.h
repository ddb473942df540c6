// A tactic is one way to do an operation on a GPU: its launches, as plain data. Making one needs no GPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "schedule/gpu_schedule.h"

namespace halfwise::cuda {

struct GpuTraits {
  int architecture = 0;  // the compute capability as one number: 90 for 9.0
  int processors = 0;
  int shared_bytes = 0;       // the most for one block
  int host_architecture = 0;  // of a newer GPU that stands in for this one; otherwise 0

  /// One with this compute capability, and with its limit on shared memory. Nothing if it is unknown.
  static constexpr std::optional<GpuTraits> of(int architecture, int processors) {
    for (const auto& [known, kibibytes] :
         {std::pair(75, 64), {80, 163}, {86, 99}, {87, 163}, {89, 99}, {90, 227}, {100, 227}, {120, 99}}) {
      if (known == architecture) return GpuTraits{architecture, processors, kibibytes << 10};
    }
    return std::nullopt;
  }
  [[nodiscard]] bool is_emulated() const { return host_architecture != 0; }
  /// What its tensor cores multiply in our kernels.
  [[nodiscard]] std::vector<DType> quantized_types() const {
    if (architecture >= 89) return {DType::kI8, DType::kU8, DType::kF8E4M3};
    return architecture >= 80 ? std::vector{DType::kI8, DType::kU8} : std::vector<DType>();
  }
  [[nodiscard]] GpuFusion fusion(Numerics numerics) const { return {numerics.exact, architecture >= 80}; }
};

/// Sizes, strides and literals are always arguments, so no text from a model reaches a kernel's source. The levels
/// differ in how much else the source assumes, and so in how many shapes one compiled kernel serves.
enum class Specialization : uint8_t {
  kThisShape,  // the ranks, alignments and rough sizes of this shape
  kAnySize,    // only what is aligned
  kAnyLayout,  // nothing
};
inline constexpr std::array kSpecializations = {Specialization::kThisShape, Specialization::kAnySize,
                                                Specialization::kAnyLayout};

/// Buffers that no schedule has: memory that lasts for one operation, the flag that a kernel sets to its origin plus
/// one when it meets an index out of range, and a block's shared memory.
constexpr int kScratch = -2;
constexpr int kFaultFlag = -3;
constexpr int kShared = -4;

/// Weights in the order that a kernel wants. Equal sources and recipes make equal tensors.
struct WeightPacking {
  std::vector<Tensor> sources;
  std::string recipe;
  std::function<Tensor()> make;
};

/// How Hopper's copy engine is to cut data into tiles of `rows` by 128 bytes.
struct TmaTiling {
  View data;  // [..., rows, terms]; or [N, H, W, C], with each row of a tile one place of a sliding window
  int rows = 0;
  Dims lowest = {};  // for a window only. W and H: how far the window's first tap goes beyond each end of the image
  Dims highest = {};
  Dims strides = {};
};

/// A launch of the kernel named "run". Its first argument is `words`, and the others are the tilings' descriptors.
struct KernelLaunch {
  std::string source;
  std::vector<int64_t> words;
  std::vector<std::pair<size_t, std::variant<View, WeightPacking>>> addresses;  // the words that are to hold them
  std::vector<TmaTiling> tilings;
  int64_t blocks = 1;
  int64_t blocks_y = 1;
  int threads = 256;
  int cluster = 1;
  int shared_bytes = 0;
  bool overlaps = true;  // it may start while the kernel before it runs, and read its weights
  /// It runs faster with a large L1 cache. All others leave that memory to be shared memory, since two kernels overlap
  /// on a processor only if they divide it alike.
  bool needs_cache = false;
  /// The first blocks to run take the last of the work. The results are the same. It becomes the first word.
  bool backward = false;
};

/// A GEMM by cuBLASLt or cuDNN, with the algorithm that the library ranks at `rank`.
struct LibraryCall {
  Step step;
  int rank = 0;
};

/// A Host step, with the copies to and from the host.
struct HostCall {
  Step step;
};

struct LaunchSequence {
  std::vector<std::variant<KernelLaunch, LibraryCall, HostCall>> list;
  size_t scratch_bytes = 0;
};

struct Tactic {
  std::string name;
  std::function<LaunchSequence(Specialization)> make;  // refers to the operation and the schedule
  std::string family = {};                             // tactics of one family have the same sources
  bool promising = true;                               // worth the time to measure
  bool serves_other_shapes = false;  // so much better than the rest that an engine for a range must have it
};

/// What tactics are made for.
struct CodegenOptions {
  const Schedule& schedule;
  GpuTraits gpu;
  Numerics numerics;

  [[nodiscard]] bool is_constant(const View& view) const {
    return view.buffer >= 0 && schedule.buffers[view.buffer].is_constant();
  }
  /// Null unless the GEMM's weights are a prim::CodedWeights.
  [[nodiscard]] const BlockCodes* codes_of(const Step& gemm) const {
    return schedule.buffers[gemm.inputs[1].buffer].codes.get();
  }
};

}  // namespace halfwise::cuda
