#include "ops/taps.h"

#include <algorithm>

namespace halfwise {

Taps linear_taps(Value place, int64_t size) {
  const Value base = floor(place);
  Taps taps = {{base, 1.0 - (place - base)}, {base + 1.0, place - base}};
  for (Tap& tap : taps) {
    const Value inside = clamp(tap.index, 0.0, static_cast<double>(size - 1));
    tap = {cast(inside, DType::kI64), tap.weight * equal(tap.index, inside)};
  }
  return taps;
}

Values tapped(Value x, Value image, const std::vector<Taps>& axes) {
  Taps corners = {{image, filled(x.builder(), 1, DType::kF32)}};
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    Taps wider;
    for (const Tap& tap : axes[axis]) {
      for (const Tap& corner : corners)
        wider.push_back({corner.index * static_cast<double>(x.size(axis + 2)) + tap.index, corner.weight * tap.weight});
    }
    corners = std::move(wider);
  }
  const Value rows = reshape(move_axis(x, 1, -1), {x.size() / std::max<int64_t>(x.size(1), 1), x.size(1)});
  Values shares;
  for (const auto& [index, weight] : corners)
    shares.push_back(select(equal(weight, 0.0), 0.0, gather(rows, 0, squeeze(index, -1))) * weight);
  return shares;
}

Value interpolated(Value x, Value image, const std::vector<Taps>& axes) {
  Value total;
  for (const Value& share : tapped(x, image, axes)) total = total ? total + share : share;
  return total;
}

}  // namespace halfwise
