// Operators that slide a window: convolutions and pools.
#include <algorithm>
#include <limits>

#include "ops/operators.h"
#include "program/matmul_conv.h"

namespace halfwise {
namespace {

Dims spatial_sizes(const Dims& shape) {
  if (shape.size() < 3) throw InputError("it needs batch, channel and spatial axes, but gets {}", to_string(shape));
  return {shape.begin() + 2, shape.end()};
}

int64_t span_of(const ConvGeometry& geometry, const Dims& kernel, size_t axis) {
  return (kernel[axis] - 1) * geometry.dilations[axis] + 1;
}

/// The attributes as written, before auto_pad.
ConvGeometry written_geometry(const Call& call, const Dims& kernel, const Dims& input) {
  const int64_t axes = rank_of(spatial_sizes(input));
  const Dims pads = call.text("auto_pad", "NOTSET") == "VALID" ? Dims(2 * axes, 0) : call.per_axis("pads", 2 * axes, 0);
  ConvGeometry geometry{call.per_axis("strides", axes, 1),
                        call.per_axis("dilations", axes, 1),
                        {pads.begin(), pads.begin() + axes},
                        {pads.begin() + axes, pads.end()},
                        call.integer("group", 1)};
  if (rank_of(kernel) != axes || std::ranges::min(geometry.strides) < 1 || std::ranges::min(kernel) < 1) {
    throw InputError("the kernel {} or its strides do not fit the input {}", to_string(kernel), to_string(input));
  }
  return geometry;
}

void share_padding(const Call& call, int64_t total, size_t axis, ConvGeometry& geometry) {
  const int64_t smaller = total >> 1;  // rounds down when negative too
  geometry.pads_begin[axis] = call.text("auto_pad", "") == "SAME_UPPER" ? smaller : total - smaller;
  geometry.pads_end[axis] = total - geometry.pads_begin[axis];
}

bool pads_to_same(const Call& call) { return call.text("auto_pad", "").starts_with("SAME"); }

Value convolution(const Call& call) {
  return conv(call[0], call[1], call.optional(2), geometry_of(call, spatial_sizes(call[1].shape())));
}

Value transposed_convolution(const Call& call) {
  const Dims kernel = spatial_sizes(call[1].shape());
  const Dims input = spatial_sizes(call[0].shape());
  ConvGeometry geometry = written_geometry(call, kernel, call[0].shape());
  const Dims extra = call.per_axis("output_padding", rank_of(input), 0);
  const Dims wanted = call.ints("output_shape");
  if (!wanted.empty() && wanted.size() < input.size()) throw InputError("its output_shape is {}", to_string(wanted));

  // The primitive can crop, and can reach less than one stride beyond the last tap. Zeros supply anything more.
  Dims sizes(input.size());
  Dims zeros_before(input.size());
  Dims zeros_after(input.size());
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t stride = geometry.strides[axis];
    const int64_t full = (input[axis] - 1) * stride + span_of(geometry, kernel, axis);
    if (!wanted.empty()) {
      const int64_t total = full + extra[axis] - wanted[wanted.size() - input.size() + axis];
      share_padding(call, std::max<int64_t>(total, 0), axis, geometry);
      geometry.pads_end[axis] += std::min<int64_t>(total, 0);
    } else if (pads_to_same(call)) {
      share_padding(call, full + extra[axis] - input[axis] * stride, axis, geometry);
    }
    const int64_t end = geometry.pads_end[axis] - extra[axis];
    zeros_before[axis] = std::max<int64_t>(-geometry.pads_begin[axis], 0);
    zeros_after[axis] = end <= -stride ? -end : 0;
    geometry.pads_begin[axis] += zeros_before[axis];
    geometry.pads_end[axis] = std::max<int64_t>(end, 0);
    sizes[axis] = full - geometry.pads_begin[axis] - end - zeros_after[axis];
  }
  Value y = conv_transpose(call[0], call[1], geometry, sizes);
  for (int64_t axis = 0; axis < rank_of(input); ++axis) {
    y = pad(y, axis + 2, zeros_before[axis], zeros_after[axis], filled(call.builder(), 0, y.dtype()));
  }
  return call.optional(2) ? y + along(call[2], 1, y.rank()) : y;
}

/// The windows of a pool.
class Pool {
 public:
  explicit Pool(const Call& call)
      : kernel_(call.ints("kernel_shape")), padded_(geometry_of(call, kernel_)), reach_(padded_) {
    const Dims sizes = spatial_sizes(call[0].shape());
    for (size_t axis = 0; axis < sizes.size() && call.flag("ceil_mode"); ++axis) {
      const int64_t stride = padded_.strides[axis];
      const int64_t before_end = padded_.pads_begin[axis] + sizes[axis];
      const int64_t room = before_end + padded_.pads_end[axis] - span_of(padded_, kernel_, axis);
      const int64_t last_start = (room + stride - 1) / stride * stride;
      if (last_start < before_end) reach_.pads_end[axis] += last_start - room;  // no window starts in the padding
    }
  }

  /// Reduces each window of `x`, in which padding counts as `filler`.
  [[nodiscard]] Value fold(Scalar op, Value x, double filler) const { return fold(op, x, filler, reach_); }

  /// How many elements each window averages.
  [[nodiscard]] Value counts(Value x, bool with_padding) const {
    Dims shape = x.shape();
    shape[0] = shape[1] = 1;
    ConvGeometry geometry = reach_;
    for (size_t axis = 0; axis < kernel_.size() && with_padding; ++axis) {
      shape[axis + 2] += padded_.pads_begin[axis] + padded_.pads_end[axis];
      geometry.pads_begin[axis] = 0;
      geometry.pads_end[axis] -= padded_.pads_end[axis];
    }
    return fold(Scalar::kAdd, filled(x.builder(), 1, DType::kF32, shape), 0, geometry);
  }

  /// The flat position in `x` of each window's first maximum.
  [[nodiscard]] Value positions_of_maxima(Value x, bool column_major) const {
    Dims order = sequence(0, x.rank());
    if (column_major) std::reverse(order.begin() + 2, order.end());
    const Value numbers = transpose(reshape(positions(x.builder(), {x.size()}, 0), permuted(x.shape(), order)), order);
    const auto windows = [&](Value of, double filler) {
      const Value all = patches(of, kernel_, reach_, filled(x.builder(), filler, of.dtype()));
      Dims shape(all.shape().begin(), all.shape().begin() + x.rank());
      shape.push_back(element_count(kernel_));
      return reshape(all, shape);
    };
    const Value first =
        position_of_extreme(Scalar::kMax, windows(cast(x, compute_type(x.dtype())), kLowest), -1, false);
    return squeeze(gather_elements(windows(numbers, -1), first, -1), -1);
  }

  static constexpr double kLowest = -std::numeric_limits<double>::infinity();

 private:
  [[nodiscard]] Value fold(Scalar op, Value x, double filler, const ConvGeometry& geometry) const {
    const Value padding = filled(x.builder(), filler, x.dtype());
    const auto folded = [&](Value windows) {
      return reshape(reduce(op, windows, sequence(x.rank(), windows.rank())),
                     {windows.shape().begin(), windows.shape().begin() + x.rank()});
    };
    // A maximum is the same one axis at a time, which pays where each element is in many windows.
    constexpr int64_t kManyWindows = 25;
    if (op != Scalar::kMax || element_count(kernel_) <= kManyWindows * element_count(geometry.strides))
      return folded(patches(x, kernel_, geometry, padding));
    for (int64_t axis = 0; axis < rank_of(kernel_); ++axis)
      x = pad(x, axis + 2, geometry.pads_begin[axis], geometry.pads_end[axis], padding);
    for (int64_t axis = 0; axis < rank_of(kernel_); ++axis)
      x = folded(window(x, axis + 2, kernel_[axis], geometry.strides[axis], geometry.dilations[axis]));
    return x;
  }

  Dims kernel_;
  ConvGeometry padded_;  // as the attributes say
  ConvGeometry reach_;   // with the further padding that ceil_mode needs
};

Values max_pool(const Call& call) {
  const Pool pool(call);
  const Value x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::kF32);
  Values outputs = {pool.fold(Scalar::kMax, x, Pool::kLowest)};
  if (call.node().outputs.size() > 1) outputs.push_back(pool.positions_of_maxima(x, call.flag("storage_order")));
  return outputs;
}

Value average_pool(const Call& call) {
  const Pool pool(call);
  return pool.fold(Scalar::kAdd, call[0], 0) / pool.counts(call[0], call.flag("count_include_pad"));
}

Value max_unpool(const Call& call) {
  const Dims kernel = call.ints("kernel_shape");
  const ConvGeometry geometry = written_geometry(call, kernel, call[0].shape());
  Dims shape = call[0].shape();
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * geometry.strides[axis] + kernel[axis] - geometry.pads_begin[axis] -
                      geometry.pads_end[axis];
  }
  if (call.optional(2)) shape = call.known_ints(2);
  const Value zeros = filled(call.builder(), 0, call[0].dtype(), {element_count(shape)});
  return reshape(
      scatter(zeros, 0, reshape(call[1], {call[1].size()}), reshape(call[0], {call[0].size()}), Scalar::kSelect),
      shape);
}

/// Adds each element to the pixel that a convolution would have read it from. The padding is one more pixel.
Value columns_to_image(const Call& call) {
  Builder& builder = call.builder();
  const Dims block = call.known_ints(2);
  Dims shape = call.known_ints(1);
  const int64_t pixels = element_count(shape);
  const int64_t taps = element_count(block);
  shape.insert(shape.begin(), {1, 1});
  const ConvGeometry geometry = written_geometry(call, block, shape);
  const Value read = patches(reshape(positions(builder, {pixels}, 0), shape), block, geometry,
                             filled(builder, static_cast<double>(pixels), DType::kI64));
  const Value places = reshape(matrix_transpose(reshape(read, {read.size() / taps, taps})), {read.size()});
  shape[0] = call[0].size(0);
  shape[1] = call[0].size(1) / taps;
  const Value zeros = filled(builder, 0, call[0].dtype(), {shape[0], shape[1], pixels + 1});
  const Value sums = scatter(zeros, 2, places, reshape(call[0], {shape[0], shape[1], places.size()}), Scalar::kAdd);
  return reshape(slice(sums, 2, 0, pixels), shape);
}

Value powers(const Call& call) { return apply(Scalar::kPow, abs(call[0]), static_cast<double>(call.integer("p", 2))); }

Value root(const Call& call, Value total) {
  return apply(Scalar::kPow, total, 1.0 / static_cast<double>(call.integer("p", 2)));
}

Dims spatial_axes(const Call& call) { return sequence(2, call[0].rank()); }

}  // namespace

ConvGeometry geometry_of(const Call& call, const Dims& kernel) {
  ConvGeometry geometry = written_geometry(call, kernel, call[0].shape());
  const Dims sizes = spatial_sizes(call[0].shape());
  for (size_t axis = 0; axis < sizes.size() && pads_to_same(call); ++axis) {
    const int64_t last_start = (sizes[axis] - 1) / geometry.strides[axis] * geometry.strides[axis];
    share_padding(call, std::max<int64_t>(last_start + span_of(geometry, kernel, axis) - sizes[axis], 0), axis,
                  geometry);
  }
  return geometry;
}

void add_convolutions(Operators& ops) {
  ops.add("Conv", convolution);
  ops.add("ConvTranspose", transposed_convolution);
  ops.add("MaxPool", max_pool);
  ops.add("MaxUnpool", max_unpool);
  ops.add("Col2Im", columns_to_image);
  ops.add("AveragePool", average_pool);
  ops.add("LpPool", [](const Call& c) { return root(c, Pool(c).fold(Scalar::kAdd, powers(c), 0)); });
  ops.add("GlobalMaxPool", [](const Call& c) { return reduce(Scalar::kMax, c[0], spatial_axes(c)); });
  ops.add("GlobalAveragePool", [](const Call& c) { return mean(c[0], spatial_axes(c)); });
  ops.add("GlobalLpPool", [](const Call& c) { return root(c, sum(powers(c), spatial_axes(c))); });
}

}  // namespace halfwise
