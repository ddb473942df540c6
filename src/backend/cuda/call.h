// The ways to do an operation on a GPU, as plain data. Making them needs no GPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "schedule/operation.h"

namespace halfwise::cuda {

struct GpuTraits {
  int architecture = 0;  // the compute capability as one number: 90 for 9.0
  int processors = 0;
  int shared_bytes = 0;  // the most for one block

  /// What its tensor cores multiply in our kernels.
  [[nodiscard]] std::vector<DType> quantized_types() const {
    if (architecture >= 89) return {DType::kI8, DType::kF8E4M3};
    return architecture >= 80 ? std::vector{DType::kI8} : std::vector<DType>();
  }
};

/// Sizes, strides and literals are always arguments, so no text from a model reaches a kernel's source. The styles
/// differ in how much else the source assumes, and so in how many shapes one compiled kernel serves.
enum class Style : uint8_t {
  kTailored,   // the ranks, alignments and rough sizes of this shape
  kAnySize,    // only what is aligned
  kAnyLayout,  // nothing
};
inline constexpr std::array kStyles = {Style::kTailored, Style::kAnySize, Style::kAnyLayout};

/// Two buffers that no schedule has: memory that lasts for one operation, and the flag that a kernel sets to its
/// origin plus one when it meets an index out of range.
constexpr int kScratch = -2;
constexpr int kFaultFlag = -3;

/// Weights in the order that a kernel wants. Equal sources and recipes make equal tensors.
struct Packing {
  std::vector<Tensor> sources;
  std::string recipe;
  std::function<Tensor()> make;
};

/// How Hopper's copy engine is to cut data into tiles of `rows` by 128 bytes.
struct Tiling {
  View data;  // [..., rows, terms]; or [N, H, W, C], with each row of a tile one place of a sliding window
  int rows = 0;
  Dims lowest = {};  // for a window only. W and H: how far the window's first tap goes beyond each end of the image
  Dims highest = {};
  Dims strides = {};
};

/// A launch of the kernel named "run". Its first argument is `words`, and the others are the tilings' descriptors.
struct KernelCall {
  std::string source;
  std::vector<int64_t> words;
  std::vector<std::pair<size_t, std::variant<View, Packing>>> addresses;  // the words that are to hold them
  std::vector<Tiling> tilings;
  int64_t blocks = 1;
  int64_t blocks_y = 1;
  int threads = 256;
  int cluster = 1;
  int shared_bytes = 0;
};

/// A product by cuBLASLt or cuDNN, with the algorithm that the library ranks at `rank`.
struct LibraryCall {
  Step step;
  int rank = 0;
};

/// A Host step, with the copies to and from the host.
struct HostCall {
  Step step;
};

struct Calls {
  std::vector<std::variant<KernelCall, LibraryCall, HostCall>> list;
  size_t scratch_bytes = 0;
};

struct Candidate {
  std::string name;
  std::function<Calls(Style)> make;  // refers to the operation and the schedule
  std::string family = {};           // candidates of one family have the same sources
  bool promising = true;             // worth the time to measure
};

/// What candidates are made for.
struct Setting {
  const Schedule& schedule;
  GpuTraits gpu;
  Numerics numerics;

  [[nodiscard]] bool is_constant(const View& view) const {
    return view.buffer >= 0 && schedule.buffers[view.buffer].is_constant();
  }
};

constexpr int64_t ceil_div(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

}  // namespace halfwise::cuda
