// What the user asks of the outputs: tolerances, and metrics of the task.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "judge/output_error.h"

namespace halfwise {

/// A setting for single outputs, by name, and under "" for the rest.
template <class T>
using ByOutput = std::map<std::string, T>;

struct Metric {
  enum class Kind : uint8_t { kCosine, kPsnr, kTopK, kIou, kMap50, kMap, kFunction };
  Kind kind = Kind::kCosine;
  int64_t k = 1;
  std::string output = {};  // empty for every output that the kind suits
  /// The score to reach or, if there are labels, the part of FP32's score to keep.
  double least = 0;
  /// For kFunction: scores the outputs of all samples, given the reference's. Higher is better.
  using Runs = std::vector<std::vector<NamedTensor>>;
  std::function<double(const Runs& outputs, const Runs& reference)> function = {};

  /// As it is typed: "top5".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_of_detections() const { return kind == Kind::kMap50 || kind == Kind::kMap; }
};

/// An output, or a range of its columns, as in `head[4:84]`.
struct Columns {
  std::string output;
  int64_t begin = 0;
  std::optional<int64_t> end = {};
};

/// How a detector's outputs are read. Each row is one candidate, and its class is the one with the best score.
struct DetectionFormat {
  enum class Box : uint8_t { kCorners, kCornerAndSize, kCenterAndSize };
  enum class Score : uint8_t { kProbability, kSigmoid, kSoftmax };
  enum class Background : uint8_t { kNone, kFirst, kLast };

  Columns boxes;
  Columns scores;
  Columns classes;     // optional: each row's class, if it has one score
  Columns objectness;  // optional: a factor of the scores
  Box box = Box::kCorners;
  Score score = Score::kProbability;
  Background background = Background::kNone;
  double threshold = 0.5;         // the score from which one of FP32's detections is an object
  std::optional<double> nms_iou;  // suppression, for heads that have none
};

struct Criteria {
  ByOutput<double> atol;
  ByOutput<double> rtol;
  ByOutput<Statistic> statistic;
  ByOutput<double> quantile;

  std::vector<Metric> metrics;
  std::filesystem::path labels;
  std::optional<int64_t> class_axis;
  std::optional<double> mask_threshold;
  DetectionFormat detections;
};

}  // namespace halfwise
