#include "backend/cpu/gemm_shape.h"

#include <algorithm>

#include "backend/cpu/gemm_microkernel.h"

namespace halfwise::cpu {
namespace {

Dims multiples(int64_t count, int64_t step) {
  Dims values = sequence(0, count);
  for (int64_t& value : values) value *= step;
  return values;
}

GemmShape matmul_shape(const Step& step) {
  const View& a = step.inputs[0];
  const View& b = step.inputs[1];
  GemmShape shape;
  shape.batch = a.shape[0];
  shape.rows = a.shape[1];
  shape.columns = b.shape[2];
  shape.sum_block = std::get<kernel::MatMul>(step.kernel).sum_block;
  shape.row_sizes = {a.shape[1]};
  shape.row_strides = {a.strides[1]};
  shape.data_offsets = multiples(a.shape[2], a.strides[2]);
  shape.data_batch = a.strides[0];
  shape.weight_offsets = multiples(a.shape[2], b.strides[1]);
  shape.weights_batch = b.strides[0];
  shape.weights_column = b.strides[2];
  return shape;
}

/// A transposed convolution, whose stride is 1 here, is a forward one with its taps mirrored and the first two axes of
/// its weights swapped.
GemmShape conv_shape(const kernel::Conv& conv, const Step& step) {
  const ConvGeometry& geometry = conv.geometry;
  const View& weights = step.inputs[1];
  const Dims order = channels_last(rank_of(weights.shape));
  const Dims kernel(weights.shape.begin() + 2, weights.shape.end());
  const int64_t filters = step.output.shape[1];
  const int64_t channels = step.inputs[0].shape[1] / geometry.groups;
  GemmShape shape;
  shape.depthwise = channels == 1 && filters == geometry.groups;
  shape.sum_block = conv.sum_block;
  shape.batch = shape.depthwise ? 1 : geometry.groups;
  shape.columns = filters / shape.batch;
  shape.rows = step.output.size() / filters;
  shape.data_batch = channels;
  shape.weights_column = weights.strides[conv.transposed && !shape.depthwise ? 1 : 0];
  shape.weights_batch = weights.shape[0] / shape.batch * weights.strides[0];

  const Dims image = permuted(step.inputs[0].shape, order);
  shape.padded_image = image;
  shape.image_start.assign(image.size(), 0);
  Dims first_tap(kernel.size());  // where the first output's first tap is in the padded image
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t reach = (kernel[axis] - 1) * geometry.dilations[axis];
    const int64_t before = conv.transposed ? reach - geometry.pads_begin[axis] : geometry.pads_begin[axis];
    const int64_t span = (step.output.shape[axis + 2] - 1) * geometry.strides[axis] + reach + 1;
    const int64_t start = shape.image_start[axis + 1] = std::max<int64_t>(before, 0);
    shape.padded_image[axis + 1] = start + std::max(image[axis + 1], span - before);
    first_tap[axis] = start - before + (conv.transposed ? reach : 0);
  }
  // The copy also has room for a last vector that reaches beyond the channels.
  if (shape.padded_image != image || (shape.depthwise && shape.columns % find_panel_kernels().lanes != 0))
    shape.image = image;

  const Dims strides = row_major_strides(shape.padded_image);
  shape.row_sizes = permuted(step.output.shape, order);
  shape.row_sizes.pop_back();
  shape.row_strides = {strides[0]};
  for (size_t axis = 0; axis < kernel.size(); ++axis)
    shape.row_strides.push_back(strides[axis + 1] * geometry.strides[axis]);
  for (int64_t tap = 0; tap < element_count(kernel); ++tap) {
    const Dims place = unravel(tap, kernel);
    int64_t datum = 0;
    int64_t weight = 0;
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t distance = place[axis] * geometry.dilations[axis];
      datum += (first_tap[axis] + (conv.transposed ? -distance : distance)) * strides[axis + 1];
      weight += place[axis] * weights.strides[axis + 2];
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      shape.data_offsets.push_back(datum + channel);
      shape.weight_offsets.push_back(weight + channel * weights.strides[conv.transposed ? 0 : 1]);
    }
  }
  return shape;
}

/// A view that lists its elements in the order of the GEMM's own memory, as [batch, row, column].
std::optional<View> in_gemm_axes(const View& view, const Step& gemm, const GemmShape& shape) {
  const bool rows_first = std::holds_alternative<kernel::Conv>(gemm.kernel);
  const Dims sizes =
      rows_first ? Dims{shape.rows, shape.batch, shape.columns} : Dims{shape.batch, shape.rows, shape.columns};
  const std::optional<View> result = view.reshaped(sizes);
  return result && rows_first ? result->transposed({1, 0, 2}) : result;
}

View in_memory_order(const View& dense) { return {dense.buffer, dense.dtype, dense.offset, {dense.size()}, {1}}; }

}  // namespace

bool is_gemm(const Step& step) {
  return std::holds_alternative<kernel::Conv>(step.kernel) || std::holds_alternative<kernel::MatMul>(step.kernel);
}

GemmShape gemm_shape(const Step& step) {
  const auto* conv = std::get_if<kernel::Conv>(&step.kernel);
  return conv != nullptr ? conv_shape(*conv, step) : matmul_shape(step);
}

Epilogue plain_epilogue(const Step& gemm, const GemmShape& shape) {
  const View output = in_gemm_axes(in_memory_order(gemm.output), gemm, shape).value();
  return {{Expression{.dtype = DType::kF32}}, {output}, output};
}

std::optional<Epilogue> fused_epilogue(const Step& gemm, const GemmShape& shape, const Step& next) {
  const auto* map = std::get_if<kernel::Map>(&next.kernel);
  const auto result = std::ranges::find(next.inputs, gemm.output.buffer, &View::buffer);
  if (map == nullptr || map->reduce || result == next.inputs.end()) return std::nullopt;
  const Dims order = result->axis_order();
  Epilogue epilogue{map->exprs, next.inputs, {}};
  epilogue.loads.push_back(next.output);
  for (View& view : epilogue.loads) {
    view = view.transposed(order);
    if (view.buffer == gemm.output.buffer && !same_elements(view, in_memory_order(gemm.output))) return std::nullopt;
    const std::optional<View> shaped = in_gemm_axes(view, gemm, shape);
    if (!shaped) return std::nullopt;
    view = *shaped;
  }
  epilogue.output = epilogue.loads.back();
  epilogue.loads.pop_back();
  return epilogue;
}

}  // namespace halfwise::cpu
