// Resize is separable: along each axis, every output element is a weighted sum of a few input elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/limits.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

/// How one axis is resized. Coordinates are in FP32, as in the runtimes: it decides ties when picking the nearest.
struct AxisMap {
  int64_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  float scale = 1;
  float crop_start = 0;
  float crop_end = 1;
};

/// Whether `places` has each of those below `count` in turn, and equally often.
bool only_repeats(const Dims& places, int64_t count) {
  if (places.empty() || std::ssize(places) % count != 0) return false;
  const int64_t times = std::ssize(places) / count;
  return std::ranges::equal(places, sequence(0, std::ssize(places)), {}, {}, [&](int64_t at) { return at / times; });
}

/// Each element so many times in a row along each axis. As one view, that takes at most one pass.
Value repeated(Value x, const Dims& repeats) {
  Dims single;
  Dims many;
  Dims shape = x.shape();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    single.push_back(shape[axis]);
    many.push_back(shape[axis]);
    shape[axis] *= repeats[axis];
    if (repeats[axis] == 1) continue;
    single.push_back(1);
    many.push_back(repeats[axis]);
  }
  return reshape(broadcast(reshape(x, single), many), shape);
}

class Resizer {
 public:
  explicit Resizer(const Call& call)
      : call_(call),
        legacy_(call.opset() < 11),
        mode_(call.text("mode", "nearest")),
        transform_(call.text("coordinate_transformation_mode", legacy_ ? "asymmetric" : "half_pixel")) {}

  [[nodiscard]] Value run() const {
    Value x = call_[0];
    if (mode_ != "nearest" && !is_float(x.dtype())) x = cast(x, DType::kF32);
    Value outside;
    Dims repeats(x.rank(), 1);
    for (const AxisMap& map : axis_maps()) {
      if (map.from == map.to && map.scale == 1 && !crops()) continue;
      if (map.from == 0 && map.to != 0) throw InputError("an empty axis cannot be resized");
      require_memory(map.to, sizeof(float) + 2 * sizeof(int64_t), "its list of places");
      std::vector<float> sources(element_count({map.to}));
      for (int64_t index = 0; index < map.to; ++index) sources[index] = source_of(map, static_cast<float>(index));
      if (!std::ranges::all_of(sources, [](float source) { return std::abs(source) < 0x1p40F; }))
        throw InputError("its scales or roi point to no place in its input; export the model again");
      if (mode_ != "nearest") {
        x = interpolate(x, map, sources);
      } else if (const Dims places = nearest_places(map, sources); only_repeats(places, map.from)) {
        repeats[map.axis] = map.to / map.from;
      } else {
        x = gather(x, map.axis, int_vector(call_.builder(), places));
      }
      if (!crops()) continue;
      const Value places = along(call_.builder().constant(Tensor::of_floats(sources, {map.to})), map.axis, x.rank());
      const Value beyond = maximum(places<0.0, places> static_cast<double>(map.from - 1));
      outside = outside ? maximum(outside, beyond) : beyond;
    }
    x = repeated(x, repeats);
    if (outside) x = select(outside, call_.real("extrapolation_value", 0), x);
    return is_float(call_[0].dtype()) ? x : apply(Scalar::kRound, x);
  }

 private:
  [[nodiscard]] bool crops() const { return transform_ == "tf_crop_and_resize"; }

  [[nodiscard]] std::vector<double> known(size_t index) const {
    return call_.optional(index) ? call_.builder().known(call_[index]).to_doubles() : std::vector<double>{};
  }

  [[nodiscard]] std::vector<AxisMap> axis_maps() const {
    const Value x = call_[0];
    const Dims axes = call_.ints("axes", sequence(0, x.rank()));
    const auto* listed = call_.node().find<std::vector<float>>("scales");
    const std::vector<double> scales =
        listed != nullptr ? std::vector<double>(listed->begin(), listed->end()) : known(legacy_ ? 1 : 2);
    const std::vector<double> sizes = known(3);
    const std::vector<double> crop = crops() ? known(1) : std::vector<double>{};
    if ((sizes.empty() ? scales : sizes).size() != axes.size() || (crops() && crop.size() != 2 * axes.size())) {
      throw InputError("its scales, sizes or roi do not fit its {} axes", axes.size());
    }
    std::vector<AxisMap> maps;
    for (size_t i = 0; i < axes.size(); ++i) {
      AxisMap map{normalize_axis(axes[i], x.rank()), x.size(axes[i])};
      const auto from = static_cast<float>(map.from);
      map.scale = sizes.empty() ? static_cast<float>(scales[i]) : static_cast<float>(sizes[i]) / from;
      const double to = sizes.empty() ? std::floor(from * map.scale) : sizes[i];
      if (!(to >= 0 && to < 0x1p40)) throw InputError("it resizes an axis to {} elements", to);
      map.to = static_cast<int64_t>(to);
      if (crops()) {
        map.crop_start = static_cast<float>(crop[i]);
        map.crop_end = static_cast<float>(crop[i + axes.size()]);
      }
      maps.push_back(map);
    }
    if (!sizes.empty()) keep_aspect_ratio(maps);
    return maps;
  }

  void keep_aspect_ratio(std::vector<AxisMap>& maps) const {
    const std::string policy = call_.text("keep_aspect_ratio_policy", "stretch");
    if (policy == "stretch") return;
    const auto [least, most] = std::ranges::minmax(maps, {}, &AxisMap::scale);
    for (AxisMap& map : maps) {
      map.scale = policy == "not_larger" ? least.scale : most.scale;
      map.to = std::lround(map.scale * static_cast<float>(map.from));
    }
  }

  /// The input coordinate of output element `index`.
  [[nodiscard]] float source_of(const AxisMap& map, float index) const {
    const auto from = static_cast<float>(map.from);
    const auto to = static_cast<float>(map.to);
    const float centered = (index + 0.5F) / map.scale - 0.5F;
    if (transform_ == "half_pixel") return centered;
    if (transform_ == "half_pixel_symmetric") return from / 2 * (1 - to / (from * map.scale)) + centered;
    if (transform_ == "pytorch_half_pixel") return map.to > 1 ? centered : 0;
    if (transform_ == "tf_half_pixel_for_nn") return (index + 0.5F) / map.scale;
    if (transform_ == "asymmetric") return index / map.scale;
    if (transform_ == "align_corners") return map.to > 1 ? index * (from - 1) / (to - 1) : 0;
    if (!crops()) throw call_.unknown("coordinate_transformation_mode");
    if (map.to == 1) return (map.crop_start + map.crop_end) * (from - 1) / 2;
    return map.crop_start * (from - 1) + index * (map.crop_end - map.crop_start) * (from - 1) / (to - 1);
  }

  [[nodiscard]] Dims nearest_places(const AxisMap& map, const std::vector<float>& sources) const {
    const char* legacy_rule = map.scale < 1 ? "ceil" : "floor";
    const std::string rule = call_.text("nearest_mode", legacy_ ? legacy_rule : "round_prefer_floor");
    const auto nearest = [&](float source) {
      if (rule == "floor") return std::floor(source);
      if (rule == "ceil") return std::ceil(source);
      if (rule == "round_prefer_floor") return std::ceil(source - 0.5F);
      if (rule == "round_prefer_ceil") return std::floor(source + 0.5F);
      throw call_.unknown("nearest_mode");
    };
    Dims indices;
    for (const float source : sources)
      indices.push_back(std::clamp<int64_t>(std::lround(nearest(source)), 0, map.from - 1));
    return indices;
  }

  [[nodiscard]] float filter(float distance) const {
    if (mode_ == "linear" || mode_ == "bilinear") return std::max(1 - distance, 0.0F);
    if (mode_ != "cubic") throw call_.unknown("mode");
    const float a = call_.real("cubic_coeff_a", -0.75F);
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a : 0;
  }

  [[nodiscard]] Value interpolate(Value x, const AxisMap& map, const std::vector<float>& sources) const {
    const float squeeze_by = call_.flag("antialias") && map.to > 0 ? std::min(map.scale, 1.0F) : 1;
    const auto radius = static_cast<int64_t>(std::ceil((mode_ == "cubic" ? 2.0F : 1.0F) / squeeze_by));
    require_memory(element_count({map.to, radius}), 4 * (sizeof(float) + sizeof(int64_t)), "its filter");
    const bool exclude_outside = call_.flag("exclude_outside");
    Dims indices;
    std::vector<float> weights;
    for (const float source : sources) {
      const int64_t base = std::lround(std::floor(source));
      for (int64_t tap = base - radius + 1; tap <= base + radius; ++tap) {
        indices.push_back(std::clamp<int64_t>(tap, 0, map.from - 1));
        const bool excluded = exclude_outside && indices.back() != tap;
        weights.push_back(excluded ? 0 : filter(std::abs(static_cast<float>(tap) - source) * squeeze_by));
      }
      const std::span<float> row = std::span(weights).last(2 * radius);
      const float total = std::accumulate(row.begin(), row.end(), 0.0F);
      for (float& weight : row) weight /= total;
    }
    Dims weight_shape = {map.to, 2 * radius};
    const Value taps = gather(x, map.axis, call_.builder().constant(Tensor::of_ints(indices, weight_shape)));
    weight_shape.resize(x.rank() - map.axis + 1, 1);
    const Value shares = taps * call_.builder().constant(Tensor::of_floats(weights, weight_shape));
    return squeeze(sum(shares, {map.axis + 1}), map.axis + 1);
  }

  const Call& call_;
  bool legacy_;  // Upsample, and Resize at opset 10
  std::string mode_;
  std::string transform_;
};

}  // namespace

void add_resize(Operators& ops) {
  for (const char* op : {"Resize", "Upsample"}) ops.add(op, [](const Call& c) { return Resizer(c).run(); });
}

}  // namespace halfwise
