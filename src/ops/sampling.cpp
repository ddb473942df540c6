// GridSample: interpolation at coordinates that are data.
#include <algorithm>

#include "ops/operators.h"

namespace halfwise {
namespace {

/// An input position along one axis, and its weight, for each output place.
struct Tap {
  Value index;
  Value weight;
};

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
    // Each corner of the neighbourhood is a row of x, with the channels last, and a weight.
    Builder& builder = call_.builder();
    std::vector<Tap> corners = {{positions(builder, grid.shape(), 0), filled(builder, 1, DType::kF32)}};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const auto size = static_cast<double>(x.size(axis + 2));
      std::vector<Tap> wider;
      for (const Tap& tap : taps(slice(grid, -1, axes - 1 - axis, 1), size)) {
        for (const Tap& corner : corners)
          wider.push_back({corner.index * size + tap.index, corner.weight * tap.weight});
      }
      corners = std::move(wider);
    }
    const Value rows = reshape(move_axis(x, 1, -1), {x.size() / std::max<int64_t>(x.size(1), 1), x.size(1)});
    Value total;
    for (const auto& [index, weight] : corners) {
      const Value share = select(equal(weight, 0.0), 0.0, gather(rows, 0, squeeze(index, -1))) * weight;
      total = total ? total + share : share;
    }
    return move_axis(total, -1, 1);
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

  [[nodiscard]] std::vector<Tap> taps(Value coordinate, double size) const {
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

}  // namespace

void add_sampling(Operators& ops) {
  ops.add("GridSample", [](const Call& c) { return Sampler(c).run(); });
}

}  // namespace halfwise
