#include "judge/detections.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "program/builder.h"

namespace halfwise {
namespace {

/// Some columns of an output, as a matrix with a row for each candidate.
class Table {
 public:
  Table() = default;
  Table(const Tensor& tensor, const Columns& columns, std::optional<int64_t> axis, int64_t rows = -1) {
    if (tensor.dtype() == DType::kUndefined || tensor.size() == 0) return;
    const bool one_each = tensor.size() == rows || tensor.shape().empty();
    order_ = sequence(0, rank_of(tensor.shape()));
    if (!one_each) {
      const int64_t along = normalize_axis(axis.value_or(-1), rank_of(order_));
      order_.erase(order_.begin() + along);
      order_.push_back(along);
      stride_ = tensor.shape()[along];
    }
    shape_ = permuted(tensor.shape(), order_);
    values_ = tensor.transposed(order_).to_doubles();
    begin_ = columns.begin;
    width_ = columns.end.value_or(stride_) - begin_;
    if (width_ < 1 || begin_ + width_ > stride_ || (rows >= 0 && rows != this->rows())) {
      throw InputError(
          "the output '{}' has shape {}, which does not give those columns for each box; check --boxes, --scores and "
          "--class-axis",
          columns.output, to_string(tensor.shape()));
    }
  }

  [[nodiscard]] int64_t rows() const { return std::ssize(values_) / stride_; }
  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] std::span<const double> row(int64_t index) const {
    return std::span(values_).subspan(index * stride_ + begin_, width_);
  }

  /// Like the whole output, but with `make(index)` in these columns of each row, and 0 in all others.
  [[nodiscard]] Tensor filled(const std::function<std::vector<double>(int64_t)>& make) const {
    if (rows() == 0) return {};
    std::vector<double> values(values_.size());
    for (int64_t index = 0; index < rows(); ++index)
      std::ranges::copy(make(index), values.begin() + index * stride_ + begin_);
    return Tensor::of_doubles(values, shape_).transposed(inverse_permutation(order_));
  }

 private:
  Dims order_;  // of the output's axes, which gives `shape_`
  Dims shape_;
  std::vector<double> values_;
  int64_t stride_ = 1;
  int64_t begin_ = 0;
  int64_t width_ = 0;
};

std::array<double, 4> corners_of(std::span<const double> box, DetectionFormat::Box format) {
  using enum DetectionFormat::Box;
  if (format == kCorners) return {box[0], box[1], box[2], box[3]};
  if (format == kCornerAndSize) return {box[0], box[1], box[0] + box[2], box[1] + box[3]};
  return {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2};
}

double overlap(const Detection& first, const Detection& second) {
  const auto &a = first.corners, &b = second.corners;
  if (a == b) return 1;  // even if it has no area
  const double shared = std::max(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0.0) *
                        std::max(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0.0);
  return shared > 0 ? shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) : 0;
}

double sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

size_t best_class(std::span<const double> scores, const DetectionFormat& format) {
  using Background = DetectionFormat::Background;
  return std::max_element(scores.begin() + (format.background == Background::kFirst ? 1 : 0),
                          scores.end() - (format.background == Background::kLast ? 1 : 0)) -
         scores.begin();
}

void pick_class(std::span<const double> scores, const DetectionFormat& format, Detection& detection) {
  detection.label = static_cast<int64_t>(best_class(scores, format));
  const double best = scores[detection.label];
  detection.score = format.score == DetectionFormat::Score::kSigmoid ? sigmoid(best) : best;
  if (format.score != DetectionFormat::Score::kSoftmax) return;
  double total = 0;
  for (const double logit : scores) total += std::exp(logit - best);
  detection.score = 1 / total;
}

std::vector<Detection> suppressed(const std::vector<Detection>& candidates, double most_iou) {
  std::vector<Detection> kept;
  for (const Detection& next : candidates) {
    const auto hides = [&](const Detection& better) {
      return better.image == next.image && better.label == next.label && overlap(better, next) > most_iou;
    };
    if (std::ranges::none_of(kept, hides)) kept.push_back(next);
  }
  return kept;
}

/// `hits` says, best score first, which detections are right.
double average_precision(const std::vector<bool>& hits, int64_t objects) {
  int64_t right = std::count(hits.begin(), hits.end(), true);
  double precision = 0;  // the best at this recall or a higher one
  double area = 0;
  for (int64_t count = std::ssize(hits); count > 0; --count) {
    precision = std::max(precision, static_cast<double>(right) / static_cast<double>(count));
    if (!hits[count - 1]) continue;
    area += precision;
    --right;
  }
  return area / static_cast<double>(objects);
}

/// A detector's outputs, with a row for each candidate.
struct Candidates {
  Candidates(const DetectorOutputs& outputs, const DetectionFormat& format, std::optional<int64_t> axis)
      : boxes(outputs.boxes, format.boxes, axis) {
    if (boxes.rows() == 0) return;
    scores = {outputs.scores, format.scores, axis, boxes.rows()};
    const Table classes(outputs.classes, format.classes, axis, boxes.rows());
    objectness = {outputs.objectness, format.objectness, axis, boxes.rows()};
    if (boxes.width() != 4) {
      throw InputError(
          "--boxes gives {} columns of '{}' {}, and a box has 4; pick them as in '{}[0:4]', or set --class-axis",
          boxes.width(), format.boxes.output, to_string(outputs.boxes.shape()), format.boxes.output);
    }
    if (scores.width() < (format.background == DetectionFormat::Background::kNone ? 1 : 2))
      throw InputError("'{}' has no score for any class but the background; check --scores and --background",
                       format.scores.output);
    const int64_t images = outputs.boxes.shape().size() > 2 ? outputs.boxes.shape()[0] : 1;
    for (int64_t row = 0; row < boxes.rows(); ++row) {
      Detection detection{.corners = corners_of(boxes.row(row), format.box), .image = row * images / boxes.rows()};
      pick_class(scores.row(row), format, detection);
      if (classes.rows() > 0) detection.label = std::llround(classes.row(row)[0]);
      if (objectness.rows() > 0) {
        const double given = objectness.row(row)[0];
        detection.score *= format.score == DetectionFormat::Score::kProbability ? given : sigmoid(given);
      }
      all.push_back(detection);
    }
  }

  Table boxes;
  Table scores = {};
  Table objectness = {};
  std::vector<Detection> all = {};
};

/// The slopes, by each of `scores`, of the log-odds of the one at `best`.
std::vector<double> log_odds_slopes(std::span<const double> scores, size_t best, DetectionFormat::Score format) {
  using enum DetectionFormat::Score;
  constexpr double kLeastVariance = 1e-3;  // nearer to 0 or 1, the last digits of a probability decide nothing
  std::vector<double> slopes(scores.size());
  if (format == kSoftmax && scores.size() > 1) {
    std::vector<double> others(scores.begin(), scores.end());
    others[best] = -std::numeric_limits<double>::infinity();
    const double peak = std::ranges::max(others);
    double total = 0;
    for (size_t at = 0; at < others.size(); ++at) total += slopes[at] = std::exp(others[at] - peak);
    for (double& slope : slopes) slope /= -total;
  }
  slopes[best] = format == kProbability ? 1 / std::max(scores[best] * (1 - scores[best]), kLeastVariance) : 1;
  return slopes;
}

/// How much each candidate counts: fully from the threshold on. The rest share a little, since a part of the model that
/// finds nothing in these images may find something in others.
std::vector<double> relevances(const std::vector<Detection>& candidates, double threshold) {
  constexpr double kForTheRest = 0.1;
  std::vector<double> weights;
  weights.reserve(candidates.size());
  for (const Detection& each : candidates)
    weights.push_back(each.score >= threshold ? 1 : std::pow(std::max(each.score, 0.0) / threshold, 2));
  const double floor =
      kForTheRest * std::max(std::reduce(weights.begin(), weights.end()), 1.0) / static_cast<double>(weights.size());
  for (double& weight : weights) weight = std::sqrt(weight + floor);
  return weights;
}

}  // namespace

std::vector<Detection> decode_detections(const DetectorOutputs& outputs, const DetectionFormat& format,
                                         std::optional<int64_t> axis, double least) {
  std::vector<Detection> found = Candidates(outputs, format, axis).all;
  std::erase_if(found, [&](const Detection& detection) { return !(detection.score >= least); });
  std::ranges::stable_sort(found, std::greater{}, &Detection::score);
  return format.nms_iou ? suppressed(found, *format.nms_iou) : found;
}

DetectorOutputs probe_detections(const DetectorOutputs& outputs, const DetectionFormat& format,
                                 std::optional<int64_t> axis, std::mt19937_64& random) {
  constexpr double kShift = 0.5;       // of a box's side, which does as much harm as 1 in a score's log-odds
  constexpr double kLeastSide = 0.05;  // of the mean one
  const Candidates candidates(outputs, format, axis);
  const std::vector<double> weights = relevances(candidates.all, format.threshold);
  const auto draw = [&](int64_t row) { return (random() & 1U) != 0 ? weights[row] : -weights[row]; };
  const auto side = [](const Detection& box, size_t along) {
    return std::abs(box.corners[along + 2] - box.corners[along]);
  };
  double least_side = std::numeric_limits<float>::epsilon();
  for (const Detection& each : candidates.all)
    least_side += kLeastSide * std::midpoint(side(each, 0), side(each, 1)) / static_cast<double>(weights.size());
  const auto of_box = [&](int64_t row) {
    std::vector<double> probe(4);
    for (size_t at = 0; at < probe.size(); ++at)
      probe[at] = draw(row) / (kShift * std::max(side(candidates.all[row], at % 2), least_side));
    return probe;
  };
  const auto of_scores = [&](std::span<const double> scores, size_t best, int64_t row) {
    std::vector<double> probe = log_odds_slopes(scores, best, format.score);
    std::ranges::transform(probe, probe.begin(), std::bind_front(std::multiplies{}, draw(row)));
    return probe;
  };
  return {candidates.boxes.filled(of_box),
          candidates.scores.filled([&](int64_t row) {
            const std::span<const double> scores = candidates.scores.row(row);
            return of_scores(scores, best_class(scores, format), row);
          }),
          {},
          candidates.objectness.filled([&](int64_t row) { return of_scores(candidates.objectness.row(row), 0, row); })};
}

std::vector<Detection> labelled_objects(const Tensor& boxes, const Tensor& classes, DetectionFormat::Box format) {
  if (boxes.size() != 4 * classes.size()) {
    throw InputError("the labels have boxes of shape {} for {} classes; save [N, 4] boxes and N classes",
                     to_string(boxes.shape()), classes.size());
  }
  const std::vector<double> values = boxes.to_doubles();
  std::vector<Detection> objects;
  for (const int64_t label : classes.to_ints())
    objects.push_back({corners_of(std::span(values).subspan(4 * objects.size(), 4), format), label});
  return objects;
}

double mean_average_precision(std::vector<Detection> found, const std::vector<Detection>& objects, double least_iou) {
  std::map<int64_t, int64_t> counts;  // by class
  std::map<std::pair<int64_t, int64_t>, std::vector<Detection>> unmatched;
  for (const Detection& object : objects) {
    ++counts[object.label];
    unmatched[{object.image, object.label}].push_back(object);
  }
  std::ranges::stable_sort(found, std::greater{}, &Detection::score);
  std::map<int64_t, std::vector<bool>> hits;
  for (const Detection& detection : found) {
    std::vector<Detection>& open = unmatched[{detection.image, detection.label}];
    const auto best =
        std::ranges::max_element(open, {}, [&](const Detection& object) { return overlap(object, detection); });
    const bool hit = best != open.end() && overlap(*best, detection) >= least_iou;
    hits[detection.label].push_back(hit);
    if (hit) open.erase(best);
  }
  double total = 0;
  for (const auto& [label, count] : counts) total += average_precision(hits[label], count);
  return counts.empty() ? 1 : total / static_cast<double>(counts.size());
}

}  // namespace halfwise
