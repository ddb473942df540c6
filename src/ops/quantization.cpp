// To and from the types of quantized models, and products of their integers.
#include <limits>

#include "ops/operators.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

/// A scale or a zero point, shaped to broadcast against `x`.
Value spread(const Call& call, Value parameter, Value x) {
  if (parameter.size() == 1) return reshape(parameter, {});
  const int64_t axis = x.rank() == 1 ? 0 : normalize_axis(call.integer("axis", 1), x.rank());
  const int64_t block = call.integer("block_size", 0);
  if (block <= 0) return along(parameter, axis, x.rank());
  Dims shape = parameter.shape();
  Dims blocks = unsqueeze(parameter, axis + 1).shape();
  blocks[axis + 1] = std::min(block, x.size(axis));
  shape[axis] *= blocks[axis + 1];
  const Value repeated = call.builder().packed(broadcast(unsqueeze(parameter, axis + 1), blocks));
  return slice(reshape(repeated, shape), axis, 0, x.size(axis));
}

/// The zero point as FP32; nothing if it is omitted, or is known to be 0.
Value zero_point(const Call& call) {
  const Value zero = call.optional(2);
  if (!zero) return {};
  const auto is_zero = [](double value) { return value == 0; };
  if (zero.builder().is_static(zero) && std::ranges::all_of(zero.builder().known(zero).to_doubles(), is_zero))
    return {};
  return cast(spread(call, zero, call[0]), DType::kF32);
}

/// `steps` is in units of the scale. `zero` may be omitted.
Value to_integers(Value steps, Value zero, DType dtype) {
  const auto [low, high] = range_of(dtype);
  steps = apply(Scalar::kRound, steps);
  return cast(clamp(zero ? steps + zero : steps, low, high), dtype);
}

Value quantize_linear(const Call& call) {
  const DType precision = call.flag("precision") ? dtype_from_onnx(call.integer("precision", 0)) : call.input_type(1);
  const auto rounded = [&](Value x) {
    return cast(x, is_half(precision) || precision == DType::kF64 ? precision : DType::kF32);
  };
  const Value steps = rounded(rounded(call[0]) / rounded(spread(call, call[1], call[0])));
  const Value zero = zero_point(call);
  if (!is_float(call.output_type())) return to_integers(steps, zero, call.output_type());
  return saturating_cast(call, zero ? select(equal(zero, 0.0), steps, steps + zero) : steps, call.output_type());
}

/// Where `weights` are a matrix of constant integers with a scale for each filter, or for each block of one.
void note_codes(const Call& call, Value weights, bool has_zeros) {
  Builder& builder = call.builder();
  const DType type = call[0].dtype();
  if (weights.rank() != 2 || !builder.is_static(weights) || is_float(type) || size_of(type) > 1 || call[1].size() == 1)
    return;
  const int64_t axis = normalize_axis(call.integer("axis", 1), 2);
  const int64_t block = call.integer("block_size", 0);
  const int64_t depth_axis = block > 0 ? axis : 1 - axis;
  BlockCodes matrix;
  matrix.filters = weights.size(1 - depth_axis);
  matrix.depth = weights.size(depth_axis);
  matrix.block = block > 0 ? block : matrix.depth;
  matrix.bits = bits_of(type);
  matrix.common_zero = is_signed_integer(type) ? 1 << (matrix.bits - 1) : 0;
  const auto table = [&](Value x, int64_t length) {
    return CodeTable{builder.known(x), depth_axis == 1 ? length : 1, depth_axis == 1 ? 1 : matrix.filters};
  };
  const CodeTable scales = table(call[1], matrix.blocks());
  if (scales.bytes.size() != matrix.filters * matrix.blocks() || (has_zeros && call[2].shape() != call[1].shape()))
    return;
  matrix.codes = table(call[0], matrix.depth);
  if (has_zeros) matrix.zeros = table(call[2], matrix.blocks());
  std::tie(matrix.scales, matrix.scale_filter_stride, matrix.scale_stride) =
      std::tie(scales.bytes, scales.filter_stride, scales.stride);
  builder.note_codes(weights, std::move(matrix), depth_axis);
}

Value dequantize_linear(const Call& call) {
  Value x = cast(call[0], DType::kF32);
  if (x.rank() == 2) call.builder().packed(x);
  const Value zero = zero_point(call);
  if (zero) x = x - zero;
  x = x * fit(spread(call, call[1], x), DType::kF32);
  if (call.builder().has_block_codes()) note_codes(call, x, static_cast<bool>(zero));
  return x;
}

/// `block_size` is no attribute of ONNX's. Only the QDQ form of a MatMulNBits has it, and that is never saved.
Values quantize_dynamically(const Call& call) {
  if (call.flag("block_size")) return quantize_by_blocks(call[0], call.integer("block_size", 0));
  const Value low = minimum(reduce_all(Scalar::kMin, call[0]), 0.0);
  const Value high = maximum(reduce_all(Scalar::kMax, call[0]), 0.0);
  const Value scale = select(equal(high, low), 1.0, (high - low) / range_of(DType::kU8).second);
  const Value zero = to_integers(-low / scale, {}, DType::kU8);
  return {to_integers(call[0] / scale, zero, DType::kU8), scale, zero};
}

/// A parameter of one value, or of one for each place along `axis` of a tensor of `rank` axes.
Value per_channel(Value parameter, int64_t axis, int64_t rank) {
  if (!parameter || parameter.rank() > 1) return parameter;
  return parameter.size() == 1 ? reshape(parameter, {}) : along(parameter, axis, rank);
}

/// `x` less its zero point, in the type that products take it in.
Value centered(Value x, Value zero, int64_t axis) {
  const DType type = is_float(x.dtype()) ? DType::kF32 : DType::kI16;
  return zero ? cast(cast(x, DType::kF32) - cast(per_channel(zero, axis, x.rank()), DType::kF32), type) : cast(x, type);
}

Value integer_convolution(const Call& call, Value weights, Value input_zero, Value weight_zero) {
  const Dims kernel(weights.shape().begin() + std::min<int64_t>(2, weights.rank()), weights.shape().end());
  return conv(centered(call[0], input_zero, 1), centered(weights, weight_zero, 0), {}, geometry_of(call, kernel));
}

/// The end of QLinearMatMul and QLinearConv. `scale` is that of `total`.
Value requantized(const Call& call, Value total, Value scale, int64_t axis) {
  const Value steps = cast(total, DType::kF32) * (scale / per_channel(call[6], axis, total.rank()));
  const Value zero = cast(per_channel(call[7], axis, total.rank()), DType::kF32);
  return is_float(call.output_type()) ? saturating_cast(call, steps + zero, call.output_type())
                                      : to_integers(steps, zero, call.output_type());
}

Value quantized_matmul(const Call& call) {
  const Value total = matmul(centered(call[0], call[2], -2), centered(call[3], call[5], -1));
  return requantized(call, total, per_channel(call[1], -2, 2) * per_channel(call[4], -1, 2), -2);
}

Value quantized_convolution(const Call& call) {
  Value total = integer_convolution(call, call[3], call[2], call[5]);
  if (call.optional(8)) total = total + along(call[8], 1, total.rank());
  return requantized(call, total, reshape(call[1], {}) * per_channel(call[4], 1, total.rank()), 1);
}

/// The cast itself rounds down, so what is to round up is doubled first.
Value to_power_of_two(const Call& call, Value x) {
  const std::string mode = call.text("round_mode", "up");
  if (mode != "up" && mode != "down" && mode != "nearest") throw call.unknown("round_mode");
  const auto [least, greatest] = range_of(DType::kF8E8M0);
  x = abs(cast(x, DType::kF32));
  const Value inside = clamp(x, least, greatest);
  x = call.flag("saturate", true) ? inside : select(equal(x, inside), x, std::numeric_limits<double>::quiet_NaN());
  const Value below = cast(cast(x, DType::kF8E8M0), DType::kF32);
  if (mode != "down") x = select(mode == "up" ? x > below : x >= below * 1.5, below * 2.0, x);
  return cast(x, DType::kF8E8M0);
}

}  // namespace

Values quantize_by_blocks(Value x, int64_t block) {
  constexpr double kLargestCode = 127;
  const int64_t blocks = (x.size(-1) + block - 1) / block;
  Dims shape = x.shape();
  shape.back() = blocks;
  shape.push_back(block);
  const Value padded =
      pad(cast(x, DType::kF32), -1, 0, blocks * block - x.size(-1), filled(x.builder(), 0, DType::kF32));
  const Value peak = reduce(Scalar::kMax, abs(reshape(padded, shape)), {-1});
  const Value scale = select(equal(peak, 0.0), 1.0, peak / kLargestCode);
  const Value zero = filled(x.builder(), kLargestCode + 1, DType::kU8, scale.shape());
  const Value codes = to_integers(reshape(padded, shape) / scale, zero, DType::kU8);
  return {slice(reshape(codes, padded.shape()), -1, 0, x.size(-1)), squeeze(scale, -1), squeeze(zero, -1)};
}

Value saturating_cast(const Call& call, Value x, DType dtype) {
  if (!is_low_bit(dtype) || !is_float(dtype) || x.dtype() == dtype) return x;
  if (dtype == DType::kF8E8M0) return to_power_of_two(call, x);
  const auto [low, high] = range_of(dtype);
  return cast(call.flag("saturate", true) ? clamp(cast(x, DType::kF32), low, high) : x, dtype);
}

void add_quantization(Operators& ops) {
  ops.add("QuantizeLinear", quantize_linear);
  ops.add("DequantizeLinear", dequantize_linear);
  ops.add("DynamicQuantizeLinear", quantize_dynamically);
  ops.add("MatMulInteger",
          [](const Call& c) { return matmul(centered(c[0], c.optional(2), -2), centered(c[1], c.optional(3), -1)); });
  ops.add("ConvInteger", [](const Call& c) { return integer_convolution(c, c[1], c.optional(2), c.optional(3)); });
  ops.add("QLinearMatMul", quantized_matmul);
  ops.add("QLinearConv", quantized_convolution);
}

}  // namespace halfwise
