#include "judge/detections.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "program/builder.h"

namespace halfwise {
namespace {

/// Some columns of an output, as a matrix with a row for each candidate.
class Table {
 public:
  Table(const Tensor& tensor, const Columns& columns, std::optional<int64_t> axis, int64_t rows = -1) {
    if (tensor.dtype() == DType::kUndefined || tensor.size() == 0) return;
    const bool one_each = tensor.size() == rows || tensor.shape().empty();
    Dims order = sequence(0, rank_of(tensor.shape()));
    if (!one_each) {
      const int64_t along = normalize_axis(axis.value_or(-1), rank_of(order));
      order.erase(order.begin() + along);
      order.push_back(along);
      stride_ = tensor.shape()[along];
    }
    values_ = tensor.transposed(order).to_doubles();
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

 private:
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

void pick_class(std::span<const double> scores, const DetectionFormat& format, Detection& detection) {
  using Background = DetectionFormat::Background;
  const auto best = std::max_element(scores.begin() + (format.background == Background::kFirst ? 1 : 0),
                                     scores.end() - (format.background == Background::kLast ? 1 : 0));
  detection.label = best - scores.begin();
  detection.score = format.score == DetectionFormat::Score::kSigmoid ? sigmoid(*best) : *best;
  if (format.score != DetectionFormat::Score::kSoftmax) return;
  double total = 0;
  for (const double logit : scores) total += std::exp(logit - *best);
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

}  // namespace

std::vector<Detection> decode_detections(const DetectorOutputs& outputs, const DetectionFormat& format,
                                         std::optional<int64_t> axis, double least) {
  const Table boxes(outputs.boxes, format.boxes, axis);
  if (boxes.rows() == 0) return {};
  const Table scores(outputs.scores, format.scores, axis, boxes.rows());
  const Table classes(outputs.classes, format.classes, axis, boxes.rows());
  const Table objectness(outputs.objectness, format.objectness, axis, boxes.rows());
  if (boxes.width() != 4) {
    throw InputError(
        "--boxes gives {} columns of '{}' {}, and a box has 4; pick them as in '{}[0:4]', or set --class-axis",
        boxes.width(), format.boxes.output, to_string(outputs.boxes.shape()), format.boxes.output);
  }
  if (scores.width() < (format.background == DetectionFormat::Background::kNone ? 1 : 2))
    throw InputError("'{}' has no score for any class but the background; check --scores and --background",
                     format.scores.output);
  const int64_t images = outputs.boxes.shape().size() > 2 ? outputs.boxes.shape()[0] : 1;
  std::vector<Detection> found;
  for (int64_t row = 0; row < boxes.rows(); ++row) {
    Detection detection{.corners = corners_of(boxes.row(row), format.box), .image = row * images / boxes.rows()};
    pick_class(scores.row(row), format, detection);
    if (classes.rows() > 0) detection.label = std::llround(classes.row(row)[0]);
    if (objectness.rows() > 0) {
      const double given = objectness.row(row)[0];
      detection.score *= format.score == DetectionFormat::Score::kProbability ? given : sigmoid(given);
    }
    if (detection.score >= least) found.push_back(detection);
  }
  std::ranges::stable_sort(found, std::greater{}, &Detection::score);
  return format.nms_iou ? suppressed(found, *format.nms_iou) : found;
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
