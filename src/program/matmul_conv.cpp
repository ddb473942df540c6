#include "program/matmul_conv.h"

#include <algorithm>

#include "base/error.h"
#include "program/arithmetic.h"
#include "program/half_sums.h"
#include "program/movement.h"
#include "program/quantized_matmul_conv.h"

namespace halfwise {
namespace {

Dims with_matrix(Dims batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// FP64 and wide integers have no tuned kernel, and are rare enough to be multiplied and summed like any other
/// elements.
Value matmul_by_sums(Value a, Value b) { return squeeze(sum(unsqueeze(a, -1) * unsqueeze(b, -3), {-2}), -2); }

/// Integers of up to 9 bits with their sign. FP32 sums a run of their products exactly.
Value quantized_matmul(Value a, Value b) {
  constexpr int64_t kRun = 256;
  a = cast(a, DType::kF32);
  b = cast(b, DType::kF32);
  Value total;
  for (int64_t first = 0; first < a.size(-1); first += kRun) {
    const int64_t count = std::min(kRun, a.size(-1) - first);
    const Value part = cast(matmul(slice(a, -1, first, count), slice(b, -2, first, count)), DType::kI64);
    total = total ? total + part : part;
  }
  return total;
}

/// An operand of a product in `type`. Where it may stay narrower, that saves a wide copy of every weight.
Value as_factor(Value x, DType type) { return x.builder().has_flexible_matmuls() ? fit(x, type) : cast(x, type); }

/// The builder's sum_block, for a sum of `terms`; 0 if they are within one block.
int sum_block_for(const Builder& builder, int64_t terms) {
  return terms > builder.style().sum_block ? builder.style().sum_block : 0;
}

/// Only the CPU has kernels that sum in FP16. Elsewhere, blocks are spelled out, and single terms are left to the CPU.
bool is_spelled_out(const Builder& builder, int sum_block) { return sum_block > 1 && !builder.has_flexible_matmuls(); }

template <class Sum>
Value emit_sum(Sum primitive, std::vector<Value> args, const Dims& shape) {
  Builder& builder = args[0].builder();
  if (primitive.sum_block == 0 || builder.has_flexible_matmuls())
    return half_if(builder.style().sums, builder.emit(std::move(primitive), args, DType::kF32, shape));
  for (Value& arg : args) arg = cast(arg, DType::kF32);
  return builder.emit_on_host(std::move(primitive), args, shape);
}

void check_geometry(Value x, Value weights, const ConvGeometry& geometry) {
  const auto axes = static_cast<size_t>(std::max<int64_t>(x.rank() - 2, 0));
  if (axes < 1 || axes > 3 || weights.rank() != x.rank() || weights.size() == 0) {
    throw InputError("cannot convolve {} with weights {}", to_string(x.shape()), to_string(weights.shape()));
  }
  const auto all_from = [&](const Dims& values, int64_t least) {
    return values.size() == axes && std::ranges::min(values) >= least;
  };
  if (!all_from(geometry.strides, 1) || !all_from(geometry.dilations, 1) || !all_from(geometry.pads_begin, 0) ||
      !all_from(geometry.pads_end, 0) || geometry.groups < 1 || weights.size(0) % geometry.groups != 0) {
    throw InputError("its strides, dilations, pads or groups do not fit the weights {}", to_string(weights.shape()));
  }
}

/// A convolution along one axis is one over an image of height 1.
ConvGeometry with_unit_height(ConvGeometry geometry) {
  for (Dims* ones : {&geometry.strides, &geometry.dilations}) ones->insert(ones->begin(), 1);
  for (Dims* zeros : {&geometry.pads_begin, &geometry.pads_end}) zeros->insert(zeros->begin(), 0);
  return geometry;
}

/// The adjoint of a convolution is one with mirrored weights, over the input with its gaps filled by zeros.
Value conv_transpose_by_conv(Value y, Value weights, ConvGeometry geometry, const Dims& sizes) {
  const Value zero = filled(y.builder(), 0, y.dtype());
  for (int64_t axis = 2; axis < y.rank(); ++axis) {
    Dims shape = y.shape();
    shape[axis] *= geometry.strides[axis - 2];
    y = reshape(pad(unsqueeze(y, axis + 1), axis + 1, 0, geometry.strides[axis - 2] - 1, zero), shape);
    const int64_t reach = (weights.size(axis) - 1) * geometry.dilations[axis - 2];
    const int64_t before = reach - geometry.pads_begin[axis - 2];
    y = pad(y, axis, before, sizes[axis] + reach - before - shape[axis], zero);
    weights = flip(weights, axis);
    geometry.strides[axis - 2] = 1;
    geometry.pads_begin[axis - 2] = geometry.pads_end[axis - 2] = 0;
  }
  Dims shape = weights.shape();
  const Value grouped =
      reshape(weights, {geometry.groups, shape[0] / geometry.groups, shape[1], element_count(shape, 2, y.rank())});
  shape[1] = shape[0] / geometry.groups;
  shape[0] = sizes[1];
  return conv(y, reshape(transpose(grouped, {0, 2, 1, 3}), shape), {}, geometry);
}

}  // namespace

Value matrix_transpose(Value x) { return move_axis(x, -1, -2); }

Value matmul(Value a, Value b) {
  if (a.rank() == 1 && b.rank() > 0) return squeeze(matmul(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1 && a.rank() > 0) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(-2)) {
    throw InputError("cannot multiply matrices of shapes {} and {}", to_string(a.shape()), to_string(b.shape()));
  }
  if (const Value product = matmul_of_codes(a, b)) return product;
  const DType type = common_type(a.dtype(), b.dtype());
  if (type == DType::kI16 && a.size(-1) > 0) return quantized_matmul(a, b);
  if (widened(type) != DType::kF32 || a.size(-1) == 0) return matmul_by_sums(a, b);
  const int sum_block = sum_block_for(a.builder(), a.size(-1));
  if (is_spelled_out(a.builder(), sum_block)) return matmul_in_half(a, b);
  if (type == DType::kF16 && b.rank() == 2 && sum_block == 0 && a.size() > 0 && !a.builder().is_static(a)) {
    if (const Value coded = a.builder().coded(b)) b = coded;
  }
  const Dims batch =
      broadcast_shapes({a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  const bool one_matrix = element_count(b.shape(), 0, b.rank() - 2) == 1;
  const Value left = broadcast(cast(a, type), with_matrix(batch, a.size(-2), a.size(-1)));
  const Value right = one_matrix ? reshape(as_factor(b, type), {b.size(-2), b.size(-1)})
                                 : broadcast(as_factor(b, type), with_matrix(batch, b.size(-2), b.size(-1)));
  return emit_sum(prim::MatMul{sum_block}, {left, right}, with_matrix(batch, a.size(-2), b.size(-1)));
}

Value conv(Value x, Value weights, Value bias, ConvGeometry geometry) {
  check_geometry(x, weights, geometry);
  if (x.size(1) != weights.size(1) * geometry.groups || (bias && bias.shape() != Dims{weights.size(0)})) {
    throw InputError("the input {} does not fit the weights {} in {} groups, or their bias", to_string(x.shape()),
                     to_string(weights.shape()), geometry.groups);
  }
  if (x.rank() == 3) return squeeze(conv(unsqueeze(x, 2), unsqueeze(weights, 2), bias, with_unit_height(geometry)), 2);
  Dims shape = {x.size(0), weights.size(0)};
  for (int64_t axis = 0; axis < x.rank() - 2; ++axis) {
    const int64_t padded = x.size(axis + 2) + geometry.pads_begin[axis] + geometry.pads_end[axis];
    const int64_t span = (weights.size(axis + 2) - 1) * geometry.dilations[axis] + 1;
    if (padded < span || x.size(axis + 2) == 0) {
      throw InputError("the input {} is smaller than the kernel {}", to_string(x.shape()), to_string(weights.shape()));
    }
    shape.push_back((padded - span) / geometry.strides[axis] + 1);
  }
  if (const Value product = conv_of_codes(x, weights, geometry, shape))
    return bias ? product + along(bias, 1, x.rank()) : product;
  DType type = common_type(x.dtype(), weights.dtype());
  const KernelStyle& style = x.builder().style();
  const int sum_block = x.size() > 0 ? sum_block_for(x.builder(), weights.size() / weights.size(0)) : 0;
  if (bias && (sum_block > 0 || style.sums || style.parameters || style.steps))
    return conv(x, weights, {}, geometry) + along(bias, 1, x.rank());
  if (widened(type) != DType::kF32 || is_spelled_out(x.builder(), sum_block)) {
    const Value product = conv_by_patches(x, weights, geometry, shape);
    return bias ? product + along(bias, 1, x.rank()) : product;
  }
  if (bias) type = common_type(type, bias.dtype());
  std::vector<Value> args = {cast(x, type), as_factor(weights, type)};
  if (bias) args.push_back(cast(bias, type));
  return emit_sum(prim::Conv{std::move(geometry), sum_block}, args, shape);
}

Value conv_transpose(Value y, Value weights, ConvGeometry geometry, Dims sizes) {
  check_geometry(y, weights, geometry);
  if (y.size(1) != weights.size(0)) {
    throw InputError("the input {} does not fit the weights {}", to_string(y.shape()), to_string(weights.shape()));
  }
  if (y.rank() == 3) {
    return squeeze(conv_transpose(unsqueeze(y, 2), unsqueeze(weights, 2), with_unit_height(geometry), {1, sizes[0]}),
                   2);
  }
  sizes.insert(sizes.begin(), {y.size(0), weights.size(1) * geometry.groups});
  const DType type = common_type(y.dtype(), weights.dtype());
  const KernelStyle& style = y.builder().style();
  // Adding a zero rounds nothing, but would change which terms share a block.
  if (widened(type) != DType::kF32 || (style.sum_block == 1 && y.size() > 0))
    return conv_transpose_by_conv(y, weights, std::move(geometry), sizes);
  const std::vector<Value> args = {cast(y, type), as_factor(weights, type)};
  return half_if(style.sums,
                 y.builder().emit(prim::ConvTranspose{std::move(geometry)}, args, DType::kF32, std::move(sizes)));
}

Value conv_by_patches(Value x, Value weights, const ConvGeometry& geometry, const Dims& shape) {
  const Dims kernel(weights.shape().begin() + 2, weights.shape().end());
  const int64_t groups = geometry.groups;
  const int64_t channels = weights.size(1);
  const int64_t taps = element_count(kernel);
  const int64_t places = element_count(shape, 2, rank_of(shape));
  const int64_t filters = weights.size(0) / groups;
  const Value seen = reshape(patches(x, kernel, geometry, filled(x.builder(), 0, x.dtype())),
                             {x.size(0), groups, channels, places, taps});
  const Value rows = reshape(transpose(seen, {1, 0, 3, 4, 2}), {groups, x.size(0) * places, taps * channels});
  const Value columns = reshape(transpose(reshape(weights, {groups, filters, channels, taps}), {0, 3, 2, 1}),
                                {groups, taps * channels, filters});
  return reshape(transpose(reshape(matmul(rows, columns), {groups, x.size(0), places, filters}), {1, 0, 3, 2}), shape);
}

Value patches(Value x, const Dims& kernel, const ConvGeometry& geometry, Value filler) {
  for (int64_t axis = 0; axis < rank_of(kernel); ++axis) {
    x = pad(x, axis + 2, geometry.pads_begin[axis], geometry.pads_end[axis], filler);
  }
  for (int64_t axis = 0; axis < rank_of(kernel); ++axis) {
    x = window(x, axis + 2, kernel[axis], geometry.strides[axis], geometry.dilations[axis]);
  }
  return x;
}

}  // namespace halfwise
