#include "program/quantized_matmul_conv.h"

#include <algorithm>
#include <optional>

#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// Codes times a scale.
struct Coded {
  Value codes;
  Value scale;
  std::optional<int64_t> axis;  // of the scale, unless there is only one
};

std::optional<Coded> as_coded(Value x) {
  Builder& builder = x.builder();
  const Instruction& instruction = x.instruction();
  const auto arg = [&](Value of, size_t index) { return Value(&builder, of.instruction().args[index]); };
  if (instruction.is_cast() && widened(x.dtype()) == DType::kF32) return as_coded(arg(x, 0));
  if (instruction.is_view()) {
    std::optional<Coded> coded = as_coded(arg(x, 0));
    const auto* transpose = instruction.as<prim::Transpose>();
    if (!coded || (coded->axis && transpose == nullptr)) return std::nullopt;
    if (coded->axis) coded->axis = inverse_permutation(transpose->order)[*coded->axis];
    coded->codes = builder.emit(instruction.primitive, {coded->codes}, coded->codes.dtype(), x.shape());
    return coded;
  }
  const auto* elementwise = instruction.as<prim::Elementwise>();
  if (elementwise == nullptr || elementwise->op != Scalar::kMul || !arg(x, 0).instruction().is_cast())
    return std::nullopt;
  Coded coded{arg(arg(x, 0), 0), arg(x, 1), {}};
  if (!builder.has_quantized_matmuls(coded.codes.dtype()) || !builder.is_static(coded.scale)) return std::nullopt;
  while (coded.scale.instruction().as<prim::Broadcast>() != nullptr) coded.scale = arg(coded.scale, 0);
  if (coded.scale.size() == 1) return coded;
  const Dims& sizes = coded.scale.shape();
  const auto longest = std::ranges::find(sizes, coded.scale.size());
  if (longest == sizes.end()) return std::nullopt;
  coded.axis = x.rank() - (sizes.end() - longest);
  return coded;
}

/// `filter_axis` of the weights becomes `result_axis` of the result.
Value gemm_of_codes(Primitive primitive, Value data, Value weights, const Dims& shape, int64_t filter_axis,
                    int64_t result_axis) {
  constexpr int64_t kLongestSum = 1 << 16;  // that fits 32 bits
  constexpr int64_t kMostElements = int64_t{1} << 30;
  Builder& builder = data.builder();
  if (builder.is_static(data) || !builder.is_static(weights) || weights.size() == 0 || data.size() > kMostElements ||
      weights.size() / weights.size(filter_axis) > kLongestSum)
    return {};
  const std::optional<Coded> left = as_coded(data);
  const std::optional<Coded> right = left ? as_coded(weights) : std::nullopt;
  if (!right || left->axis || right->axis.value_or(filter_axis) != filter_axis ||
      right->codes.dtype() != (is_float(left->codes.dtype()) ? left->codes.dtype() : DType::kI8))
    return {};
  // The kernels pack weights whose strides are all positive.
  const Value filters = builder.constant(builder.known(right->codes));
  const Value sums = builder.emit(std::move(primitive), {left->codes, filters}, DType::kF32, shape);
  const Value scale = reshape(left->scale, {}) * reshape(right->scale, {right->scale.size()});
  return sums * along(scale, result_axis, sums.rank());
}

}  // namespace

bool has_kernel_for_codes(int64_t channels, bool is_dense_window) {
  return channels % (is_dense_window && channels > kCodeWord ? kCodeWord / 2 : kCodeWord) == 0;
}

Value matmul_of_codes(Value a, Value b) {
  if (b.rank() != 2 || !has_kernel_for_codes(b.size(0), false)) return {};
  Dims shape = a.shape();
  shape.back() = b.size(1);
  return gemm_of_codes(prim::MatMul{}, a, b, shape, 1, a.rank() - 1);
}

Value conv_of_codes(Value x, Value weights, const ConvGeometry& geometry, const Dims& shape) {
  if (x.rank() != 4 || geometry.groups > 1 || !has_kernel_for_codes(x.size(1), geometry.dilations == Dims{1, 1}) ||
      !geometry.is_compact({weights.size(2), weights.size(3)}))
    return {};
  return gemm_of_codes(prim::Conv{geometry}, x, weights, shape, 0, 1);
}

}  // namespace halfwise
