// NonMaxSuppression, and TensorRT's plugins for it.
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

/// How many boxes it keeps decides a shape, so it is computed while lowering.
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

/// How a plugin picks the best boxes of an image, over all its classes.
struct Suppression {
  int64_t kept;
  int64_t kept_of_class;  // before any is suppressed
  int64_t background;
  float least_score;  // which a box must exceed
  float most_overlap;
  bool across_classes = false;
  float pixel = 0;  // by which a box reaches beyond its upper corner

  /// For each place, box * classes + class; -1 once there are no more. `boxes` has one for each score.
  [[nodiscard]] Dims pick(std::span<const float> boxes, std::span<const float> scores, int64_t classes) const {
    Dims order = sequence(0, std::ssize(scores));
    std::erase_if(order,
                  [&](int64_t entry) { return !(scores[entry] > least_score) || entry % classes == background; });
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t entry) { return scores[entry]; });
    const auto box_of = [&](int64_t entry) {
      Box box(&boxes[entry * 4], false);
      for (float& edge : box.high) edge += pixel;
      return box;
    };
    Dims picks;
    Dims seen(classes, 0);
    for (auto next = order.begin(); next != order.end() && std::ssize(picks) < kept; ++next) {
      const auto suppresses = [&](int64_t better) {
        return (across_classes || better % classes == *next % classes) &&
               box_of(*next).overlap(box_of(better)) > most_overlap;
      };
      if (++seen[*next % classes] <= kept_of_class && std::ranges::none_of(picks, suppresses)) picks.push_back(*next);
    }
    picks.resize(kept, -1);
    return picks;
  }
};

/// The count, boxes, scores and classes. `corners` are [image, box, class or 1, 4], and `scores` [image, box, class].
Values best_boxes(Value corners, Value scores, const Suppression& how, double no_class) {
  if (scores.size() == 0 || how.kept < 1) throw InputError("it has no scores, or keeps no boxes; check its attributes");
  const int64_t images = scores.size(0);
  const int64_t classes = scores.size(2);
  const int64_t entries = scores.size(1) * classes;
  corners = reshape(broadcast(corners, {images, scores.size(1), classes, 4}), {images, entries, 4});
  scores = reshape(scores, {images, entries});
  const auto pick_all = [=](std::span<const Tensor> given) {
    const Tensor boxes = given[0].converted(DType::kF32);
    const Tensor values = given[1].converted(DType::kF32);
    Dims all;
    for (int64_t image = 0; image < images; ++image)
      std::ranges::copy(how.pick(boxes.elements<const float>().subspan(image * entries * 4),
                                 values.elements<const float>().subspan(image * entries, entries), classes),
                        std::back_inserter(all));
    return Tensor::of_ints(all, {images, how.kept});
  };
  const Value picks = on_host(pick_all, {corners, scores}, DType::kI64, {images, how.kept});
  const Value is_used = picks >= 0.0;
  const Value places = maximum(picks, 0.0);
  const Value boxes = gather_elements(corners, broadcast(unsqueeze(places, 2), {images, how.kept, 4}), 1);
  return {sum(cast(is_used, DType::kI64), {1}), select(unsqueeze(is_used, 2), boxes, 0.0),
          select(is_used, gather_elements(scores, places, 1), 0.0),
          select(is_used, apply(Scalar::kFmod, places, static_cast<double>(classes)), no_class)};
}

Value class_scores(const Call& call) {
  if (call[1].rank() < 3 || call[0].rank() < 3 || call[0].rank() > 4 || call[0].size(-1) != 4)
    throw InputError("the boxes {} do not fit the scores {}", to_string(call[0].shape()), to_string(call[1].shape()));
  return reshape(call[1], {call[1].size(0), call[1].size(1), call[1].size(2)});
}

Value boxes_by_class(const Call& call) { return call[0].rank() == 3 ? unsqueeze(call[0], 2) : call[0]; }

Values efficient_nms(const Call& call) {
  Value scores = class_scores(call);
  if (call.flag("score_activation")) scores = apply(Scalar::kSigmoid, scores);
  Value corners = boxes_by_class(call);
  if (call.flag("box_coding")) {
    const Value centre = slice(corners, 3, 0, 2);
    const Value reach = slice(corners, 3, 2, 2) * 0.5;
    corners = concat({centre - reach, centre + reach}, 3);
  }
  // It takes a score, and suppresses an overlap, that equals the threshold.
  const auto just_below = [&](const char* name) { return std::nextafter(call.real(name, 0.5F), -1.0F); };
  return best_boxes(corners, scores,
                    {call.integer("max_output_boxes", 100), scores.size(1), call.integer("background_class", -1),
                     just_below("score_threshold"), just_below("iou_threshold"), call.flag("class_agnostic")},
                    0);
}

Values batched_nms(const Call& call) {
  const Value scores = class_scores(call);
  const bool counts_pixels = !call.flag("isNormalized", true) && call.flag("caffeSemantics", true);
  Values best = best_boxes(
      boxes_by_class(call), scores,
      {call.integer("keepTopK", 0), call.integer("topK", scores.size(1)), call.integer("backgroundLabelId", -1),
       call.real("scoreThreshold", 0), call.real("iouThreshold", 0.5F), false, counts_pixels ? 1.0F : 0.0F},
      -1);
  if (call.flag("clipBoxes", true)) best[1] = clamp(best[1], 0.0, 1.0);
  if (call.node().op == "BatchedNMS_TRT") best[0] = squeeze(best[0], 1);
  return best;
}

}  // namespace

void add_detection(Operators& ops) {
  ops.add("NonMaxSuppression", non_max_suppression);
  ops.add("BatchedNMS_TRT", batched_nms);
  ops.add("BatchedNMSDynamic_TRT", batched_nms);
  ops.add("EfficientNMS_TRT", efficient_nms);
  ops.limit("EfficientNMS_TRT", [](const Node& node) { return node.inputs.size() == 2; });  // no anchors to decode
}

}  // namespace halfwise
