// Operators that give a tensor another shape, or cut and join tensors.
#include <algorithm>
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

/// Python's rule for the bound of a slice.
int64_t clamp_bound(int64_t bound, int64_t size, int64_t low, int64_t high) {
  return std::max(low, std::min(bound < 0 ? bound + size : bound, high));
}

Dims normalized(Dims axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Value shape_of(const Call& call) {
  const Dims& shape = call[0].shape();
  const int64_t rank = call[0].rank();
  const int64_t start = clamp_bound(call.integer("start", 0), rank, 0, rank);
  const int64_t end = clamp_bound(call.integer("end", rank), rank, start, rank);
  return int_vector(call.builder(), {shape.begin() + start, shape.begin() + end});
}

Value reshape_to(const Call& call) {
  const Value x = call[0];
  Dims shape = call.known_ints(1);
  for (int64_t axis = 0; axis < rank_of(shape); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = x.size(axis);
  }
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    const int64_t others = std::max<int64_t>(element_count(shape), 1);
    if (x.size() % others != 0)
      throw InputError("cannot reshape {} to {}", to_string(x.shape()), to_string(call.known_ints(1)));
    *rest = x.size() / others;
  }
  return reshape(x, shape);
}

Value flatten(const Call& call) {
  const Value x = call[0];
  const int64_t given = call.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : normalize_axis(given, x.rank());
  return reshape(x, {element_count(x.shape(), 0, axis), element_count(x.shape(), axis, x.rank())});
}

Value squeeze_axes(const Call& call) {
  Value x = call[0];
  Dims axes = normalized(call.ints_from(1, "axes").value_or(Dims{}), x.rank());
  if (axes.empty()) {
    Dims shape = x.shape();
    std::erase(shape, 1);
    return reshape(x, shape);
  }
  std::ranges::sort(axes, std::greater{});
  for (const int64_t axis : axes) x = squeeze(x, axis);
  return x;
}

Value unsqueeze_axes(const Call& call) {
  Value x = call[0];
  Dims axes = call.ints_from(1, "axes").value_or(Dims{});
  axes = normalized(axes, x.rank() + rank_of(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = unsqueeze(x, axis);
  return x;
}

Value transpose_axes(const Call& call) {
  Dims reversed = sequence(0, call[0].rank());
  std::ranges::reverse(reversed);
  return transpose(call[0], call.ints("perm", reversed));
}

Value slice_axes(const Call& call) {
  Value x = call[0];
  const Dims starts = call.ints_from(1, "starts").value_or(Dims{});
  const Dims ends = call.ints_from(2, "ends").value_or(Dims{});
  const Dims axes = call.ints_from(3, "axes").value_or(sequence(0, rank_of(starts)));
  const Dims steps = call.ints_from(4, "steps").value_or(Dims(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size() ||
      std::ranges::count(steps, 0) > 0) {
    throw InputError("its starts, ends, axes and steps differ in length, or a step is 0");
  }
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t step = std::clamp(steps[i], -size - 1, size + 1);
    const bool forward = step > 0;
    const int64_t start = clamp_bound(starts[i], size, 0, forward ? size : size - 1);
    const int64_t end = clamp_bound(ends[i], size, forward ? 0 : -1, forward ? size : size - 1);
    const int64_t count = size == 0 ? 0 : (end - start + step - (forward ? 1 : -1)) / step;
    x = slice(x, axes[i], start, std::max<int64_t>(count, 0), step);
  }
  return x;
}

Values split(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const int64_t size = call[0].size(axis);
  const int64_t count = std::ssize(call.node().outputs);
  const Dims sizes = call.ints_from(1, "split").value_or(Dims{});
  if (!sizes.empty() && rank_of(sizes) != count)
    throw InputError("it has {} outputs for the sizes {}", count, to_string(sizes));
  Values parts;
  int64_t start = 0;
  for (int64_t part = 0; part < count; ++part) {
    const int64_t length = sizes.empty() ? std::min((size + count - 1) / count, size - start) : sizes[part];
    parts.push_back(slice(call[0], axis, start, length));
    start += length;
  }
  if (start != size) throw InputError("the sizes {} do not add up to {}", to_string(sizes), size);
  return parts;
}

Value tile(const Call& call) {
  const Value x = call[0];
  const Dims repeats = call.known_ints(1);
  if (rank_of(repeats) != x.rank()) throw InputError("it has {} repeats for {} axes", repeats.size(), x.rank());
  Dims spaced;
  Dims repeated;
  Dims merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x.size(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.size(axis)});
    merged.push_back(element_count({repeats[axis], x.size(axis)}));
  }
  return reshape(broadcast(reshape(x, spaced), repeated), merged);
}

/// Where position `at`, which may lie outside an axis of `size` elements, takes its value from.
int64_t border_source(const Call& call, const std::string& mode, int64_t at, int64_t size) {
  const auto wrapped = [](int64_t value, int64_t period) { return (value % period + period) % period; };
  if (mode == "edge") return std::clamp<int64_t>(at, 0, size - 1);
  if (mode == "wrap") return wrapped(at, size);
  if (mode != "reflect") throw call.unknown("mode");
  return size == 1 ? 0 : size - 1 - std::abs(wrapped(at, 2 * size - 2) - (size - 1));
}

Value pad_axes(const Call& call) {
  Value x = call[0];
  const Dims pads = call.ints_from(1, "pads").value_or(Dims{});
  const Dims axes = call.ints_from(3, "axes").value_or(sequence(0, x.rank()));
  if (pads.size() != 2 * axes.size()) throw InputError("it has {} pads for {} axes", pads.size(), axes.size());
  const std::string mode = call.text("mode", "constant");
  const Value filler =
      call.optional(2) && call[2].size() > 0 ? call[2] : filled(call.builder(), call.real("value", 0), x.dtype());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.size()];
    if (mode == "constant") {
      x = pad(x, axes[i], before, after, filler);
    } else {
      x = pad(x, axes[i], std::min<int64_t>(before, 0), std::min<int64_t>(after, 0), filler);
      if (before <= 0 && after <= 0) continue;
      if (x.size(axes[i]) == 0) throw InputError("an empty axis has no border to repeat");
      Dims sources = sequence(-std::max<int64_t>(before, 0), x.size(axes[i]) + std::max<int64_t>(after, 0));
      for (int64_t& source : sources) source = border_source(call, mode, source, x.size(axes[i]));
      x = gather(x, axes[i], int_vector(call.builder(), sources));
    }
  }
  return x;
}

struct Blocks {
  int64_t side, batch, channels, height, width;
  bool channels_first;  // "CRD": a pixel's block is innermost among the channels

  explicit Blocks(const Call& call)
      : side(call.integer("blocksize", 0)),
        batch(call[0].size(0)),
        channels(call[0].size(1)),
        height(call[0].size(2)),
        width(call[0].size(3)),
        channels_first(call.text("mode", "DCR") == "CRD") {
    if (side < 1 || side > std::numeric_limits<int32_t>::max()) throw InputError("its blocksize is {}", side);
  }
};

Value depth_to_space(const Call& call) {
  const auto [side, batch, channels, height, width, channels_first] = Blocks(call);
  const int64_t fewer = channels / (side * side);
  const Value x = channels_first
                      ? transpose(reshape(call[0], {batch, fewer, side, side, height, width}), {0, 1, 4, 2, 5, 3})
                      : transpose(reshape(call[0], {batch, side, side, fewer, height, width}), {0, 3, 4, 1, 5, 2});
  return reshape(x, {batch, fewer, height * side, width * side});
}

Value space_to_depth(const Call& call) {
  const auto [side, batch, channels, height, width, channels_first] = Blocks(call);
  const Value x = reshape(call[0], {batch, channels, height / side, side, width / side, side});
  return reshape(transpose(x, channels_first ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4}),
                 {batch, channels * side * side, height / side, width / side});
}

Value center_crop_pad(const Call& call) {
  Value x = call[0];
  const Dims sizes = call.known_ints(1);
  const Dims axes = call.ints("axes", sequence(0, x.rank()));
  if (axes.size() != sizes.size()) throw InputError("it has {} sizes for {} axes", sizes.size(), axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    const int64_t growth = element_count({sizes[index]}) - x.size(axes[index]);
    x = pad(x, axes[index], growth / 2, growth - growth / 2, filled(call.builder(), 0, x.dtype()));
  }
  return x;
}

}  // namespace

void add_shapes(Operators& ops) {
  ops.add("CenterCropPad", center_crop_pad);
  ops.add("Shape", shape_of);
  ops.add("Size", [](const Call& c) { return c.builder().constant(Tensor::of_ints({c[0].size()}, {})); });
  ops.add("Reshape", reshape_to);
  ops.add("Flatten", flatten);
  ops.add("Squeeze", squeeze_axes);
  ops.add("Unsqueeze", unsqueeze_axes);
  ops.add("Transpose", transpose_axes);
  ops.add("Expand", [](const Call& c) { return broadcast(c[0], broadcast_shapes(c[0].shape(), c.known_ints(1))); });
  ops.add("Slice", slice_axes);
  ops.add("Split", split);
  ops.add("Concat", [](const Call& c) { return concat(c.inputs(), c.integer("axis", 0)); });
  ops.add("Tile", tile);
  ops.add("Pad", pad_axes);
  ops.add("DepthToSpace", depth_to_space);
  ops.add("SpaceToDepth", space_to_depth);
}

}  // namespace halfwise
