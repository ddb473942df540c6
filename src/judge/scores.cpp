#include "judge/scores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "program/builder.h"

namespace halfwise {
namespace {

/// Throws InputError unless it has more than `k` classes.
int64_t class_axis(const Dims& shape, int64_t k, std::optional<int64_t> given) {
  int64_t along = given ? normalize_axis(*given, rank_of(shape)) : rank_of(shape) - 1;
  while (!given && along > 0 && shape[along] == 1) --along;
  if (along < 0 || shape[along] <= k) {
    throw InputError(
        "an output of shape {} has no more than {} classes, so their order cannot be wrong; name another "
        "output in --metric, or set --class-axis",
        to_string(shape), k);
  }
  return along;
}

}  // namespace

double cosine(const Tensor& values, const Tensor& truth) {
  const std::vector<double> a = values.to_doubles();
  const std::vector<double> b = truth.to_doubles();
  if (a == b) return 1;
  const auto dot = [](const auto& x, const auto& y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); };
  const double lengths = std::sqrt(dot(a, a) * dot(b, b));
  return lengths > 0 ? dot(a, b) / lengths : 0;
}

double psnr(const Tensor& values, const Tensor& truth) {
  const std::vector<double> a = values.to_doubles();
  const std::vector<double> b = truth.to_doubles();
  double peak = 0;
  double squares = 0;
  for (size_t at = 0; at < a.size(); ++at) {
    peak = std::max(peak, std::abs(b[at]));
    squares += (a[at] - b[at]) * (a[at] - b[at]);
  }
  if (squares == 0) return std::numeric_limits<double>::infinity();
  return 10 * std::log10(peak * peak * static_cast<double>(a.size()) / squares);
}

std::vector<Dims> best_classes(const Tensor& scores, int64_t k, std::optional<int64_t> axis) {
  std::vector<Dims> rows;
  if (!is_float(scores.dtype()) || scores.size() == 0) {
    for (const int64_t label : scores.to_ints()) rows.push_back({label});
    return rows;
  }
  const Dims& shape = scores.shape();
  const int64_t along = class_axis(shape, k, axis);
  const std::vector<double> values = scores.to_doubles();
  const int64_t inner = element_count(shape, along + 1, rank_of(shape));
  for (int64_t row = 0; row < scores.size() / shape[along]; ++row) {
    const double* first = values.data() + row / inner * shape[along] * inner + row % inner;
    Dims classes = sequence(0, shape[along]);
    std::partial_sort(classes.begin(), classes.begin() + k, classes.end(), [&](int64_t a, int64_t b) {
      return first[a * inner] > first[b * inner] || (first[a * inner] == first[b * inner] && a < b);
    });
    rows.emplace_back(classes.begin(), classes.begin() + k);
  }
  return rows;
}

std::vector<double> divergences(const Tensor& logits, const Tensor& truth, std::optional<int64_t> axis) {
  if (truth.size() == 0) return {};
  const int64_t along = class_axis(truth.shape(), 1, axis);
  const int64_t classes = truth.shape()[along];
  const int64_t inner = element_count(truth.shape(), along + 1, rank_of(truth.shape()));
  const std::array tensors = {truth.converted(DType::kF32), logits.converted(DType::kF32)};
  std::vector<double> rows;
  std::array<std::vector<double>, 2> logs;  // of the probabilities
  for (int64_t row = 0; row < truth.size() / classes; ++row) {
    for (size_t side = 0; side < 2; ++side) {
      const float* first = tensors[side].elements<float>().data() + row / inner * classes * inner + row % inner;
      logs[side].resize(classes);
      for (int64_t at = 0; at < classes; ++at) logs[side][at] = first[at * inner];
      const double peak = std::ranges::max(logs[side]);
      double total = 0;
      for (const double value : logs[side]) total += std::exp(value - peak);
      for (double& value : logs[side]) value -= peak + std::log(total);
    }
    double divergence = 0;
    for (int64_t at = 0; at < classes; ++at) {
      if (const double chance = std::exp(logs[0][at]); chance != 0) divergence += chance * (logs[0][at] - logs[1][at]);
    }
    rows.push_back(divergence < 0 ? 0 : divergence);
  }
  return rows;
}

Tensor probe_logits(const Tensor& reference, double size, std::mt19937_64& random) {
  const Tensor logits = reference.converted(DType::kF32);
  Tensor result(DType::kF32, logits.shape());
  const size_t classes = logits.shape().back();
  std::vector<float> roots(classes);
  for (size_t start = 0; start < result.elements<float>().size(); start += classes) {
    const std::span<float> row = logits.elements<float>().subspan(start, classes);
    const std::span<float> probe = result.elements<float>().subspan(start, classes);
    const float peak = std::ranges::max(row);
    double total = 0;
    double sum = 0;
    for (size_t at = 0; at < classes; ++at) {
      roots[at] = std::exp((row[at] - peak) / 2);
      total += roots[at] * roots[at];
      sum += probe[at] = (random() & 1U) != 0 ? roots[at] : -roots[at];
    }
    for (size_t at = 0; at < classes; ++at)
      probe[at] = static_cast<float>((probe[at] - roots[at] * roots[at] * sum / total) * size / std::sqrt(total));
  }
  return result;
}

void MaskOverlap::add(const Dims& classes, const Dims& truth) {
  for (size_t at = 0; at < classes.size(); ++at) {
    Count& wanted = counts_[truth[at]];
    ++wanted.either;
    ++(classes[at] == truth[at] ? wanted.both : counts_[classes[at]].either);
  }
}

double MaskOverlap::mean() const {
  const bool binary = counts_.empty() || (counts_.begin()->first >= 0 && counts_.rbegin()->first <= 1);
  double total = 0;
  int classes = 0;
  for (const auto& [label, count] : counts_) {
    if (binary && label == 0) continue;
    total += static_cast<double>(count.both) / static_cast<double>(count.either);
    ++classes;
  }
  return classes > 0 ? total / classes : 1;
}

}  // namespace halfwise
