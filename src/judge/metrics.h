#pragma once

#include <array>
#include <string>
#include <vector>

#include "halfwise/criteria.h"
#include "judge/detections.h"
#include "samples/samples.h"
#include "tensor/tensor.h"

namespace halfwise {

/// The model's outputs in order, for each sample. One that is not known has no type.
using Outputs = std::vector<std::vector<Tensor>>;

struct MetricScore {
  std::string name;
  std::vector<std::string> outputs;
  double value = 0;
  double reference = 0;  // FP32's own score
  double least = 0;      // or the most, if it `is_loss`
  int64_t items = 0;     // the samples, rows, pixels or objects that it is taken over
  /// The errors of the outputs, as a multiple of the largest errors in the same directions that still pass. So a
  /// metric has a margin as a tolerance has, even one that moves in steps.
  double error_over_limit = 0;
  /// How many times the allowed loss one wrong item costs, if that is more than once. The samples are then too few to
  /// show a loss that is not allowed.
  double coarseness = 1;
  bool is_loss = false;

  [[nodiscard]] bool passed() const { return error_over_limit <= 1; }
};

/// By Metric::Kind.
inline constexpr std::array kMetricNames = {"cosine", "psnr", "top", "iou", "map50", "map", "your metric", "kl"};

/// As it is typed: "top5".
std::string name_of(const Metric& metric);

/// Scores outputs by the user's metrics, against FP32's outputs or against labels.
class Metrics {
 public:
  Metrics() = default;
  /// Each metric of one output must name it. `labels` is empty, or has an entry for each sample, which is empty if that
  /// sample has none. Throws InputError if a metric fits no output.
  Metrics(Criteria criteria, const std::vector<Port>& ports, Outputs reference, Recording labels);

  [[nodiscard]] bool empty() const { return uses_.empty(); }
  [[nodiscard]] bool covers(size_t output) const;
  /// Whether a divergence along its last axis judges it.
  [[nodiscard]] bool takes_logits(size_t output) const;
  /// Whether the output may have other rows than FP32's, as detections may.
  [[nodiscard]] bool matches_rows(size_t output) const;
  /// A random direction of some `size` in one of a sample's outputs, along which errors move its metric. Nothing if all
  /// elements count alike.
  [[nodiscard]] std::optional<Tensor> probe(const std::vector<Tensor>& reference, size_t output, double size,
                                            std::mt19937_64& random) const;
  [[nodiscard]] std::vector<MetricScore> judge(const Outputs& outputs) const;
  /// The same metrics on some of the samples.
  [[nodiscard]] Metrics subset(const std::vector<size_t>& samples) const;

 private:
  /// A metric, and the outputs that it reads.
  struct Use {
    Metric metric;
    std::vector<size_t> outputs;
    double least = 0;
  };
  struct Score {
    double value = 0;
    int64_t items = 0;
  };

  [[nodiscard]] size_t place_of(const std::string& output) const;
  [[nodiscard]] Tensor label(size_t sample, const std::string& name) const;
  [[nodiscard]] DetectorOutputs detector_outputs(const std::vector<Tensor>& outputs) const;
  [[nodiscard]] Score score(const Use& use, const Outputs& outputs) const;
  [[nodiscard]] Score score_detections(const Metric& metric, const Outputs& outputs) const;
  [[nodiscard]] MetricScore judge_divergence(const Use& use, const Outputs& outputs) const;
  [[nodiscard]] Outputs with_errors_times(double factor, const Use& use, const Outputs& outputs) const;

  Criteria criteria_;
  std::vector<std::string> names_;
  Outputs reference_;
  Recording labels_;
  std::vector<Use> uses_;
};

}  // namespace halfwise
