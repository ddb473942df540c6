// What is run: a straight line of primitives on concrete shapes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "program/block_codes.h"
#include "program/kernel_style.h"
#include "program/scalar.h"
#include "tensor/tensor.h"

namespace halfwise {

/// The index of the instruction that computes a value.
using ValueId = int;

/// How a convolution's kernel moves. One entry for each spatial axis; no padding is negative.
struct ConvGeometry {
  Dims strides;
  Dims dilations;
  Dims pads_begin;
  Dims pads_end;
  int64_t groups = 1;

  /// Whether a GPU's copy engine can describe the window of a kernel with these sizes.
  [[nodiscard]] bool is_compact(const Dims& taps) const;
  bool operator==(const ConvGeometry&) const = default;
};

/// Work that only the host can do, on whole tensors. A back end may hand it 16-bit values as FP32.
using HostFunction = std::shared_ptr<const std::function<Tensor(std::span<const Tensor>)>>;

namespace prim {

struct Input {
  int index;
};
struct Constant {
  Tensor tensor;
};
/// FP16 [filters, depth], which only a MatMul reads, transposed. See Builder::allow_block_codes.
struct CodedWeights {
  std::shared_ptr<const BlockCodes> codes;
};

/// Operands have the shape of the result.
struct Elementwise {
  Scalar op;
};
/// Reduces `axes` with kAdd, kMul, kMax or kMin, and keeps them with size 1.
struct Reduce {
  Scalar op;
  Dims axes;
};
/// The running kAdd or kMul along an axis. If the result is 16-bit, the total is rounded at every step.
struct Scan {
  Scalar op;
  int64_t axis;
};
/// The int64 positions that sort an axis. Stable; NaN is the largest value.
struct Sort {
  int64_t axis;
  bool descending;
};

// Views move no data unless a kernel needs another layout.
struct Reshape {};
struct Broadcast {};
struct Transpose {
  Dims order;
};
struct Slice {
  Dims starts;
  Dims steps;
};
/// Slides along `axis`: result[.., i, .., k] = x[.., i * stride + k * dilation, ..], with k a new last axis.
struct Window {
  int64_t axis;
  int64_t stride;
  int64_t dilation;
};

struct Concat {
  int64_t axis;
};
/// (data, indices). The indices are an int64 vector; negative ones count from the end.
struct Gather {
  int64_t axis;
};
/// (data, indices, updates): data, with op(old, update) at each index along the axis, in order. kSelect assigns.
struct Scatter {
  int64_t axis;
  Scalar op;
};

// MatMul and Conv read operands of one type (but see Builder::allow_flexible_matmuls), and sum in its compute_type.
// Those of 8-bit codes have an FP32 result; see quantized_matmul_conv.h.
/// [.., M, K] by [.., K, N] with the same leading axes, or by [K, N].
struct MatMul {
  int sum_block = 0;  // as in KernelStyle
};
/// (x, weights[, bias]) in ONNX's axis order, with two or three spatial axes.
struct Conv {
  ConvGeometry geometry;
  int sum_block = 0;  // over the taps, and within each over the channels; there is then no bias
};
/// (y, weights): the adjoint of the Conv with these weights that maps the result's shape to y's.
struct ConvTranspose {
  ConvGeometry geometry;
};

struct Host {
  HostFunction function;
};

}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::CodedWeights, prim::Elementwise, prim::Reduce, prim::Scan,
                 prim::Sort, prim::Reshape, prim::Broadcast, prim::Transpose, prim::Slice, prim::Window, prim::Concat,
                 prim::Gather, prim::Scatter, prim::MatMul, prim::Conv, prim::ConvTranspose, prim::Host>;

/// A 16-bit `dtype` says that every element is a value of that format. How it is stored is up to the back end.
struct Instruction {
  Primitive primitive;
  std::vector<ValueId> args;
  DType dtype = DType::kUndefined;
  Dims shape;
  int origin = 0;  // index into Program::origins

  template <class P>
  [[nodiscard]] const P* as() const {
    return std::get_if<P>(&primitive);
  }
  [[nodiscard]] bool is_view() const;
  [[nodiscard]] bool is_matmul_or_conv() const;
  [[nodiscard]] bool is_cast() const;
  /// Whether it only moves or picks values, and so adds no rounding error to operands that are already rounded.
  [[nodiscard]] bool is_exact() const;
};

struct Program {
  std::vector<Instruction> instructions;  // operands come before their uses
  std::vector<ValueId> outputs;
  std::vector<std::string> origins = {"the program"};  // the nodes that instructions came from, for messages

  [[nodiscard]] const Instruction& operator[](ValueId value) const { return instructions[value]; }
  [[nodiscard]] ValueId size() const { return static_cast<ValueId>(instructions.size()); }
  ValueId add(Instruction instruction) {
    instructions.push_back(std::move(instruction));
    return size() - 1;
  }
};

/// A new program. `place` is given each instruction in turn, with its old id and with operands that are in the new
/// program. It adds what it likes to that, and returns the value that stands for the instruction.
Program rebuilt(Program program, const std::function<ValueId(ValueId, Instruction, Program&)>& place);

/// Without the instructions that no output needs.
Program pruned(Program program);

/// The choices of arithmetic that ONNX leaves open.
struct Numerics {
  bool tf32 = false;       // FP32 products round their operands to TF32
  bool half_sums = false;  // FP16 nodes sum in FP16, as tensor cores can
  bool exact = true;       // otherwise a GPU fuses nodes, and skips the roundings between them
  /// How a target's FP16 kernels round. It outlives every program. Without it, each result is rounded once.
  const KernelStyles* styles = nullptr;

  bool operator==(const Numerics&) const = default;
};

}  // namespace halfwise
