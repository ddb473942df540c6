// Pooling of regions of interest.
// Values here have the axes [region, bin down, bin across, sample across, channel]. The samples down are taken in turn,
// which bounds the memory.
#include <array>
#include <limits>

#include "ops/taps.h"

namespace halfwise {
namespace {

constexpr int64_t kRegionRank = 5;
constexpr int64_t kSampleAxis = 3;

Value region_column(Value regions, int64_t index) { return along(slice(regions, 1, index, 1), 0, kRegionRank); }

Value counting(const Call& call, int64_t count, int64_t axis) {
  return along(positions(call.builder(), {element_count({count})}, 0), axis, kRegionRank);
}

/// The largest of `counts`, which decides a shape.
int64_t most_samples(Value counts) {
  constexpr double kMost = 1 << 16;
  const double most = counts.builder().known(reduce_all(Scalar::kMax, counts)).to_doubles()[0];
  if (most > kMost) throw InputError("a region needs {} samples along one side of a bin; check its coordinates", most);
  return most >= 1 ? static_cast<int64_t>(most) : 1;
}

Value in_onnx_order(Value bins) { return move_axis(squeeze(bins, kSampleAxis), -1, 1); }

/// The samples of RoiAlign along one side.
class AlignedSide {
 public:
  AlignedSide(const Call& call, int64_t axis, int64_t bins) : size_(call[0].size(axis + 1)) {
    const bool half_pixel =
        call.text("coordinate_transformation_mode", call.opset() < 16 ? "" : "half_pixel") == "half_pixel";
    const auto edge = [&](int64_t index) {
      return region_column(call[1], index) * call.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0.0);
    };
    const Value start = edge(2 - axis);
    const Value length = edge(4 - axis) - start;
    bin_ = (half_pixel ? length : maximum(length, 1.0)) / static_cast<double>(bins);
    start_ = start + counting(call, bins, axis) * bin_;
    const auto ratio = static_cast<double>(call.integer("sampling_ratio", 0));
    count_ = ratio > 0 ? filled(call.builder(), ratio, DType::kF32) : maximum(apply(Scalar::kCeil, bin_), 0.0);
  }

  [[nodiscard]] Value count() const { return count_; }

  /// A sample beyond the region's own count repeats its last one.
  [[nodiscard]] Taps taps(Value sample) const {
    const Value count = maximum(count_, 1.0);
    const Value place = start_ + (minimum(sample, count - 1.0) + 0.5) * bin_ / count;
    const auto size = static_cast<double>(size_);
    Taps taps = linear_taps(clamp(place, 0.0, size - 1), size_);
    for (Tap& tap : taps) tap.weight = tap.weight * minimum(minimum(place >= -1.0, place <= size), count_ > 0.0);
    return taps;
  }

 private:
  int64_t size_;
  Value bin_;
  Value start_;
  Value count_;
};

Value roi_align(const Call& call) {
  if (call[0].rank() != 4) throw InputError("it needs images, but gets {}", to_string(call[0].shape()));
  const std::string mode = call.text("mode", "avg");
  if (mode != "avg" && mode != "max") throw call.unknown("mode");
  const Scalar op = mode == "avg" ? Scalar::kAdd : Scalar::kMax;
  const AlignedSide down(call, 1, call.integer("output_height", 1));
  const AlignedSide across(call, 2, call.integer("output_width", 1));
  const Value columns = counting(call, most_samples(across.count()), kSampleAxis);
  const Taps column_taps = across.taps(columns);
  Value result;
  for (int64_t index = 0, rows = most_samples(down.count()); index < rows; ++index) {
    const Value row = filled(call.builder(), static_cast<double>(index), DType::kF32);
    Value samples;
    for (const Value& share : tapped(call[0], along(call[2], 0, kRegionRank), {down.taps(row), column_taps}))
      samples = samples ? apply(op, samples, share) : share;
    if (op == Scalar::kAdd) samples = select(minimum(row < down.count(), columns < across.count()), samples, 0.0);
    samples = reduce(op, samples, {kSampleAxis});
    result = result ? apply(op, result, samples) : samples;
  }
  return in_onnx_order(op == Scalar::kAdd ? result / maximum(down.count() * across.count(), 1.0) : result);
}

/// The pixels of MaxRoiPool's bins along one side.
struct PooledSide {
  Value first;
  Value count;

  PooledSide(const Call& call, int64_t axis, int64_t bins) {
    const auto edge = [&](int64_t index) {
      const Value place = region_column(call[1], index) * call.real("spatial_scale", 1);
      return select(place < 0.0, -floor(0.5 - place), floor(place + 0.5));
    };
    const Value start = edge(3 - axis);
    const Value bin = maximum(edge(5 - axis) - start + 1.0, 1.0) / static_cast<double>(bins);
    const Value index = counting(call, bins, axis);
    const auto size = static_cast<double>(call[0].size(axis + 1));
    first = clamp(start + floor(index * bin), 0.0, size);
    count = clamp(start + apply(Scalar::kCeil, (index + 1.0) * bin), 0.0, size) - first;
  }

  /// A sample beyond the bin repeats its last pixel.
  [[nodiscard]] Taps taps(const Operand& sample) const {
    return {{cast(maximum(first + minimum(sample, count - 1.0), 0.0), DType::kI64), count > 0.0}};
  }
};

Value max_roi_pool(const Call& call) {
  if (call[0].rank() != 4) throw InputError("it needs images, but gets {}", to_string(call[0].shape()));
  const Dims bins = call.per_axis("pooled_shape", 2, 1);
  const PooledSide down(call, 1, bins[0]);
  const PooledSide across(call, 2, bins[1]);
  const Taps column_taps = across.taps(counting(call, most_samples(across.count), kSampleAxis));
  const Value image = cast(region_column(call[1], 0), DType::kI64);
  Value result;
  for (int64_t row = 0, rows = most_samples(down.count); row < rows; ++row) {
    const Value largest = reduce(
        Scalar::kMax, interpolated(call[0], image, {down.taps(static_cast<double>(row)), column_taps}), {kSampleAxis});
    result = result ? maximum(result, largest) : largest;
  }
  return in_onnx_order(result);
}

}  // namespace

void add_regions(Operators& ops) {
  ops.add("RoiAlign", roi_align);
  ops.add("MaxRoiPool", max_roi_pool);
}

}  // namespace halfwise
