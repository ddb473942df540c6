#include "judge/verdict.h"

#include <cmath>
#include <numeric>

namespace halfwise {

double Verdict::error_over_limit() const {
  double largest = refusal.empty() ? worst().error_over_limit : std::numeric_limits<double>::infinity();
  for (const MetricScore& metric : metrics) largest = std::max(largest, metric.error_over_limit);
  return largest;
}

void Verdict::require_evidence() const {
  if (coverage.not_checked && passed()) throw NotChecked(*coverage.not_checked);
}

std::vector<size_t> Verdict::worst_samples() const {
  std::vector<size_t> order(by_sample.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [this](size_t sample) { return by_sample[sample]; });
  return order;
}

double Verdict::error_norm() const {
  double squares = 0;
  for (const OutputError& output : outputs) squares += output.squares_over_limit;
  return std::sqrt(squares);
}

}  // namespace halfwise
