// Interpolation at coordinates that are data: GridSample, its grids, and DeformConv.
#include <algorithm>

#include "ops/taps.h"

namespace halfwise {
namespace {

class Sampler {
 public:
  explicit Sampler(const Call& call)
      : call_(call),
        mode_(call.text("mode", "linear")),
        padding_(call.text("padding_mode", "zeros")),
        corners_(call.flag("align_corners")) {
    if (padding_ != "zeros" && padding_ != "border" && padding_ != "reflection") throw call.unknown("padding_mode");
  }

  [[nodiscard]] Value run() const {
    const Value x = call_[0];
    const Value grid = call_[1];
    const int64_t axes = x.rank() - 2;
    if (axes < 1 || grid.rank() != x.rank() || grid.size(-1) != axes || grid.size(0) != x.size(0)) {
      throw InputError("the grid {} does not fit the input {}", to_string(grid.shape()), to_string(x.shape()));
    }
    std::vector<Taps> all;
    for (int64_t axis = 0; axis < axes; ++axis)
      all.push_back(taps(slice(grid, -1, axes - 1 - axis, 1), static_cast<double>(x.size(axis + 2))));
    return move_axis(interpolated(x, positions(call_.builder(), grid.shape(), 0), all), -1, 1);
  }

 private:
  [[nodiscard]] Value reflected(Value place, double size) const {
    const double low = corners_ ? 0 : -0.5;
    const double span = corners_ ? size - 1 : size;
    return span == 0 ? place * 0.0 : low + span - abs(apply(Scalar::kFmod, abs(place - low), 2 * span) - span);
  }

  [[nodiscard]] Tap tap_at(Value place, Value weight, double size) const {
    if (padding_ == "reflection") place = reflected(place, size);
    const Value inside = clamp(place, 0.0, size - 1);
    if (padding_ == "zeros") weight = weight * equal(place, inside);
    return {cast(inside, DType::kI64), weight};
  }

  [[nodiscard]] Taps taps(Value coordinate, double size) const {
    Value place = corners_ ? (coordinate + 1.0) * ((size - 1) / 2) : ((coordinate + 1.0) * size - 1.0) * 0.5;
    const bool cubic = mode_.ends_with("cubic");
    if (padding_ == "reflection" && !cubic) place = reflected(place, size);
    if (padding_ != "zeros" && !cubic) place = clamp(place, 0.0, size - 1);
    if (mode_ == "nearest")
      return {tap_at(apply(Scalar::kRound, place), filled(call_.builder(), 1, DType::kF32), size)};
    const Value base = floor(place);
    const Value t = place - base;
    if (mode_.ends_with("linear")) return {tap_at(base, 1.0 - t, size), tap_at(base + 1.0, t, size)};
    if (!cubic) throw call_.unknown("mode");
    constexpr double kA = -0.75;
    const auto near = [](Value d) { return (d * (kA + 2) - (kA + 3)) * square(d) + 1.0; };
    const auto far = [](Value d) { return ((d * kA - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
    return {tap_at(base - 1.0, far(t + 1.0), size), tap_at(base, near(t), size),
            tap_at(base + 1.0, near(1.0 - t), size), tap_at(base + 2.0, far(2.0 - t), size)};
  }

  const Call& call_;
  std::string mode_;
  std::string padding_;
  bool corners_;
};

Value affine_grid(const Call& call) {
  const Value theta = call[0];
  Dims shape = call.known_ints(1);
  const int64_t axes = rank_of(shape) - 2;
  if (axes < 1 || theta.shape() != Dims{shape[0], axes, axes + 1})
    throw InputError("the matrices {} do not fit the size {}", to_string(theta.shape()), to_string(shape));
  shape.erase(shape.begin() + 1);
  shape.push_back(axes);
  Dims column_shape(shape.size(), 1);
  column_shape.front() = shape.front();
  column_shape.back() = axes;
  const auto column = [&](int64_t index) { return reshape(slice(theta, 2, index, 1), column_shape); };
  Value grid = column(axes);
  for (int64_t axis = 1; axis <= axes; ++axis) {
    const auto size = static_cast<double>(element_count({shape[axis]}));
    const Value twice = cast(positions(call.builder(), shape, axis), compute_type(theta.dtype())) * 2.0;
    grid = grid + column(axes - axis) *
                      ((call.flag("align_corners") ? twice / std::max(size - 1, 1.0) : (twice + 1.0) / size) - 1.0);
  }
  return grid;
}

Value deformable_convolution(const Call& call) {
  Builder& builder = call.builder();
  const Value x = call[0];
  const Value weights = call[1];
  const int64_t axes = x.rank() - 2;
  const int64_t shifted = call.integer("offset_group", 1);
  if (axes < 1 || weights.rank() != x.rank() || call[2].rank() != x.rank() || shifted < 1 ||
      call.integer("group", 1) < 1) {
    throw InputError("the weights {} or the offsets {} do not fit the input {}", to_string(weights.shape()),
                     to_string(call[2].shape()), to_string(x.shape()));
  }
  const Dims kernel(weights.shape().begin() + 2, weights.shape().end());
  const Dims sizes(call[2].shape().begin() + 2, call[2].shape().end());
  const ConvGeometry geometry = geometry_of(call, kernel);
  const int64_t taps = element_count(kernel);
  const int64_t places = element_count(sizes);

  // Each group of channels that shares its offsets is an image of its own.
  Dims images = x.shape();
  images[0] *= shifted;
  images[1] /= shifted;
  const Value offsets = reshape(call[2], {images[0], taps, axes, places, 1});
  std::vector<Taps> all;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Value tap = reshape(broadcast(positions(builder, kernel, axis), kernel), {taps, 1, 1});
    const Value place = reshape(broadcast(positions(builder, sizes, axis), sizes), {places, 1});
    const Value regular = place * static_cast<double>(geometry.strides[axis]) +
                          tap * static_cast<double>(geometry.dilations[axis]) -
                          static_cast<double>(geometry.pads_begin[axis]);
    all.push_back(linear_taps(regular + squeeze(slice(offsets, 2, axis, 1), 2), x.size(axis + 2)));
  }
  Value seen = interpolated(reshape(x, images), positions(builder, {images[0], 1, 1, 1}, 0), all);
  if (call.optional(4)) seen = seen * reshape(call[4], {images[0], taps, places, 1});
  const int64_t depth = weights.size(1) * taps;
  const Value columns = reshape(transpose(seen, {0, 3, 1, 2}), {x.size(0), geometry.groups, depth, places});
  Dims shape = call[2].shape();
  shape[1] = weights.size(0);
  const Value y =
      reshape(matmul(reshape(weights, {geometry.groups, weights.size(0) / geometry.groups, depth}), columns), shape);
  return call.optional(3) ? y + along(call[3], 1, y.rank()) : y;
}

}  // namespace

void add_sampling(Operators& ops) {
  ops.add("AffineGrid", affine_grid);
  ops.add("DeformConv", deformable_convolution);
  ops.add("GridSample", [](const Call& c) { return Sampler(c).run(); });
}

}  // namespace halfwise
