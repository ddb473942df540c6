// A program as a back end runs it: kernels, with elementwise work fused and views resolved, over one arena.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "schedule/expression.h"

namespace halfwise {

/// A dense array seen as [outer, length, inner], of which a kernel works along the middle axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  bool operator==(const AxisSplit&) const = default;
};

namespace kernel {

/// Evaluates `exprs` at each index of the inputs' common shape; the last expression is the result. Without `reduce`,
/// the output has that shape too. With it, the results in row-major order are `split`, and the output is dense.
struct Map {
  std::vector<Expression> exprs;
  std::optional<Scalar> reduce = {};
  AxisSplit split = {};
};

/// Dense (data, indices). `split` is of the data.
struct Gather {
  AxisSplit split;
};
/// Dense (indices, updates), into an output that already holds the data. `split` is of the output.
struct Scatter {
  AxisSplit split;
  Scalar op;
};
struct Scan {
  AxisSplit split;
  Scalar op;
  DType total;
};
struct Sort {
  AxisSplit split;
  bool descending;
  int64_t kept;  // only so many of the first positions are read
};

/// [B, M, K] by [B, K, N] into a dense output. In each operand, the rows have stride 1 or else the columns have.
struct MatMul {
  int sum_block = 0;
};

/// The images are dense and channels-last. See KernelTarget for the weights. If `transposed`, the first input is the
/// convolution's small side and the output its large one.
struct Conv {
  ConvGeometry geometry;
  bool transposed;
  int sum_block = 0;

  bool operator==(const Conv&) const = default;
};

/// The inputs and the output are dense and row-major.
struct Host {
  HostFunction function;
};

}  // namespace kernel

using Kernel = std::variant<kernel::Map, kernel::Gather, kernel::Scatter, kernel::Scan, kernel::Sort, kernel::MatMul,
                            kernel::Conv, kernel::Host>;

struct Step {
  Kernel kernel;
  std::vector<View> inputs;
  View output;
  int origin = 0;  // index into Schedule::origins
};

/// Runs a Host step on memory of the host.
void run_on_host(const Step& step, std::span<const std::byte* const> inputs, std::byte* output);

/// 0 unless the step is a GEMM.
int64_t multiply_adds(const Step& step);

struct Buffer {
  DType dtype = DType::kUndefined;  // as stored
  int64_t elements = 0;
  Tensor constant = {};                          // the contents, possibly in a narrower type, if this is a constant
  size_t offset = 0;                             // otherwise its place in the arena, in bytes
  std::shared_ptr<const BlockCodes> codes = {};  // the contents of a prim::CodedWeights

  [[nodiscard]] bool is_constant() const { return constant.dtype() != DType::kUndefined || codes; }
};

/// A dense row-major input or output.
struct Endpoint {
  View view;
  DType dtype = DType::kUndefined;  // of the caller's tensor
  int index = 0;                    // among the caller's tensors
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Endpoint> inputs;  // only those that are read
  std::vector<Endpoint> outputs;
  size_t arena_bytes = 0;
  std::vector<std::string> origins;
};

/// What the scheduler must know of a back end.
struct KernelTarget {
  /// 16-bit values take 16 bits, and a GEMM can round its own result. Otherwise they are held as FP32.
  bool stores_halves = false;
  /// Convolution weights are dense, and channels-last if this is set, else row-major.
  bool weights_channels_last = false;
  /// A Map reads through reshapes and concatenations, which then need no copy.
  bool reads_through = false;
};

/// The buffers have no places yet, since a back end may merge steps before it calls plan_arena.
Schedule make_schedule(const Program& program, const KernelTarget& target);

}  // namespace halfwise
