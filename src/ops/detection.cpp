// NonMaxSuppression. How many boxes it keeps decides a shape, so it is computed while lowering.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/operators.h"

namespace halfwise {
namespace {

struct Box {
  std::array<float, 2> low = {};
  std::array<float, 2> high = {};

  Box(const float* values, bool centered) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const float first = values[axis];
      const float second = values[axis + 2];
      low[axis] = centered ? first - second / 2 : std::min(first, second);
      high[axis] = centered ? first + second / 2 : std::max(first, second);
    }
  }

  [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  [[nodiscard]] float overlap(const Box& other) const {
    float shared = 1;
    for (size_t axis = 0; axis < 2; ++axis) {
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

Value non_max_suppression(const Call& call) {
  const int64_t classes = call[1].size(1);
  const int64_t count = call[1].size(2);
  if (call[0].shape() != Dims{call[1].size(0), count, 4} || call[1].rank() != 3) {
    throw InputError("the boxes {} do not fit the scores {}", to_string(call[0].shape()), to_string(call[1].shape()));
  }
  const auto known = [&](Value value) { return call.builder().known(value).converted(DType::kF32); };
  const auto threshold = [&](size_t index, float fallback) {
    return call.optional(index) ? known(reshape(call[index], {})).elements<float>()[0] : fallback;
  };
  const Tensor boxes = known(call[0]);
  const Tensor all_scores = known(call[1]);
  const int64_t most = call.optional(2) ? call.known_int(2) : 0;
  const float most_overlap = threshold(3, 0);
  const float least_score = threshold(4, -std::numeric_limits<float>::infinity());

  Dims selected;
  for (int64_t row = 0; row < call[1].size(0) * classes; ++row) {
    const std::span<const float> scores = all_scores.elements<const float>().subspan(row * count, count);
    Dims order = sequence(0, count);
    std::erase_if(order, [&](int64_t box) { return !(scores[box] > least_score); });
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t box) { return scores[box]; });
    std::vector<Box> kept;
    for (auto next = order.begin(); next != order.end() && std::ssize(kept) < most; ++next) {
      const Box box(&boxes.elements<float>()[(row / classes * count + *next) * 4], call.flag("center_point_box"));
      if (std::ranges::any_of(kept, [&](const Box& better) { return box.overlap(better) > most_overlap; })) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / classes, row % classes, *next});
    }
  }
  return call.builder().constant(Tensor::of_ints(selected, {rank_of(selected) / 3, 3}));
}

}  // namespace

void add_detection(Operators& ops) { ops.add("NonMaxSuppression", non_max_suppression); }

}  // namespace halfwise
