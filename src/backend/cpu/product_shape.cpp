#include "backend/cpu/product_shape.h"

#include <algorithm>

#include "backend/cpu/panels.h"

namespace halfwise::cpu {
namespace {

Dims multiples(int64_t count, int64_t step) {
  Dims values = sequence(0, count);
  for (int64_t& value : values) value *= step;
  return values;
}

ProductShape matmul_shape(const Step& step) {
  const View& a = step.inputs[0];
  const View& b = step.inputs[1];
  ProductShape shape;
  shape.batch = a.shape[0];
  shape.rows = a.shape[1];
  shape.columns = b.shape[2];
  shape.half_sums = std::get<kernel::MatMul>(step.kernel).half_sums;
  shape.row_sizes = {a.shape[1]};
  shape.row_strides = {a.strides[1]};
  shape.data_offsets = multiples(a.shape[2], a.strides[2]);
  shape.data_batch = a.strides[0];
  shape.weight_offsets = multiples(a.shape[2], b.strides[1]);
  shape.weights_batch = b.strides[0];
  shape.weights_column = b.strides[2];
  return shape;
}

ProductShape conv_shape(const kernel::Conv& conv, const Step& step) {
  const ConvGeometry& geometry = conv.geometry;
  const Dims& filters = step.inputs[1].shape;
  const Dims order = channels_last(rank_of(filters));
  const Dims kernel(filters.begin() + 2, filters.end());
  const int64_t taps = element_count(kernel);
  const int64_t channels = filters[1];
  ProductShape shape;
  shape.depthwise = channels == 1 && filters[0] == geometry.groups;
  shape.half_sums = conv.half_sums;
  shape.batch = shape.depthwise ? 1 : geometry.groups;
  shape.columns = filters[0] / shape.batch;
  shape.rows = step.output.size() / filters[0];
  shape.data_batch = channels;
  shape.weights_column = channels * taps;
  shape.weights_batch = shape.columns * shape.weights_column;

  const Dims image = permuted(step.inputs[0].shape, order);
  shape.padded_image = image;
  shape.image_start.assign(image.size(), 0);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    shape.image_start[axis + 1] = geometry.pads_begin[axis];
    shape.padded_image[axis + 1] += geometry.pads_begin[axis] + geometry.pads_end[axis];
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
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Dims place = unravel(tap, kernel);
    int64_t offset = 0;
    for (size_t axis = 0; axis < kernel.size(); ++axis)
      offset += place[axis] * geometry.dilations[axis] * strides[axis + 1];
    for (int64_t channel = 0; channel < channels; ++channel) {
      shape.data_offsets.push_back(offset + channel);
      shape.weight_offsets.push_back(channel * taps + tap);
    }
  }
  return shape;
}

/// A view that lists its elements in the order of the product's own memory, as [batch, row, column].
std::optional<View> in_product_axes(const View& view, const Step& product, const ProductShape& shape) {
  const bool rows_first = std::holds_alternative<kernel::Conv>(product.kernel);
  const Dims sizes =
      rows_first ? Dims{shape.rows, shape.batch, shape.columns} : Dims{shape.batch, shape.rows, shape.columns};
  const std::optional<View> result = view.reshaped(sizes);
  return result && rows_first ? result->transposed({1, 0, 2}) : result;
}

View in_memory_order(const View& dense) { return {dense.buffer, dense.dtype, dense.offset, {dense.size()}, {1}}; }

}  // namespace

bool has_product_shape(const Step& step) {
  const auto* conv = std::get_if<kernel::Conv>(&step.kernel);
  return conv != nullptr ? !conv->transposed : std::holds_alternative<kernel::MatMul>(step.kernel);
}

ProductShape product_shape(const Step& step) {
  const auto* conv = std::get_if<kernel::Conv>(&step.kernel);
  return conv != nullptr ? conv_shape(*conv, step) : matmul_shape(step);
}

Epilogue plain_epilogue(const Step& product, const ProductShape& shape) {
  const View output = in_product_axes(in_memory_order(product.output), product, shape).value();
  return {{Term{.dtype = DType::kF32}}, {output}, output};
}

std::optional<Epilogue> fused_epilogue(const Step& product, const ProductShape& shape, const Step& next) {
  const auto* map = std::get_if<kernel::Map>(&next.kernel);
  const auto result = std::ranges::find(next.inputs, product.output.buffer, &View::buffer);
  if (map == nullptr || map->fold || result == next.inputs.end()) return std::nullopt;
  const Dims order = result->axis_order();
  Epilogue epilogue{map->terms, next.inputs, {}};
  epilogue.loads.push_back(next.output);
  for (View& view : epilogue.loads) {
    view = view.transposed(order);
    if (view.buffer == product.output.buffer && !same_elements(view, in_memory_order(product.output)))
      return std::nullopt;
    const std::optional<View> shaped = in_product_axes(view, product, shape);
    if (!shaped) return std::nullopt;
    view = *shaped;
  }
  epilogue.output = epilogue.loads.back();
  epilogue.loads.pop_back();
  return epilogue;
}

}  // namespace halfwise::cpu
