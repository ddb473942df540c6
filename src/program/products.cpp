#include "program/products.h"

#include <algorithm>

#include "program/arithmetic.h"
#include "program/half_sums.h"
#include "program/movement.h"
#include "tensor/error.h"

namespace halfwise {
namespace {

Dims with_matrix(Dims batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// Integers have no tuned kernel, and are rare enough to be multiplied and summed like any other elements.
Value matmul_by_sums(Value a, Value b) { return squeeze(sum(unsqueeze(a, -1) * unsqueeze(b, -3), {-2}), -2); }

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

/// The type in which a convolution reads its operands.
DType operand_type(Value x, Value weights) {
  const DType type = common_type(x.dtype(), weights.dtype());
  if (widened(type) != DType::kF32) throw InputError("a convolution of {} is not supported", name_of(type));
  return type;
}

}  // namespace

Value matrix_transpose(Value x) { return move_axis(x, -1, -2); }

Value matmul(Value a, Value b) {
  if (a.rank() == 1 && b.rank() > 0) return squeeze(matmul(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1 && a.rank() > 0) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(-2)) {
    throw InputError("cannot multiply matrices of shapes {} and {}", to_string(a.shape()), to_string(b.shape()));
  }
  const DType type = common_type(a.dtype(), b.dtype());
  if (widened(type) != DType::kF32 || a.size(-1) == 0) return matmul_by_sums(a, b);
  if (a.builder().half_sums() && a.size(-1) > kSumBlock) return matmul_in_half(a, b);
  const Dims batch =
      broadcast_shapes({a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  const bool one_matrix = element_count(b.shape(), 0, b.rank() - 2) == 1;
  const Value left = broadcast(cast(a, type), with_matrix(batch, a.size(-2), a.size(-1)));
  const Value right = one_matrix ? reshape(cast(b, type), {b.size(-2), b.size(-1)})
                                 : broadcast(cast(b, type), with_matrix(batch, b.size(-2), b.size(-1)));
  return a.builder().emit(prim::MatMul{}, {left, right}, DType::kF32, with_matrix(batch, a.size(-2), b.size(-1)));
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
  if (x.builder().half_sums() && weights.size() > kSumBlock * weights.size(0) && x.size() > 0) {
    const Value product = conv_in_half(x, weights, geometry, shape);
    return bias ? product + along(bias, 1, x.rank()) : product;
  }
  const DType type = bias ? common_type(operand_type(x, weights), bias.dtype()) : operand_type(x, weights);
  std::vector<Value> args = {cast(x, type), cast(weights, type)};
  if (bias) args.push_back(cast(bias, type));
  return x.builder().emit(prim::Conv{std::move(geometry)}, args, DType::kF32, shape);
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
  const DType type = operand_type(y, weights);
  const std::vector<Value> args = {cast(y, type), cast(weights, type)};
  return y.builder().emit(prim::ConvTranspose{std::move(geometry)}, args, DType::kF32, std::move(sizes));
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
