#include "judge/verdict.h"

#include <cmath>
#include <numeric>

namespace halfwise {

const OutputError& Verdict::worst() const {
  const bool is_derived = error_on_given() <= 1 && derived.error_over_limit() > 1;
  return *std::ranges::max_element(is_derived ? derived.outputs : outputs, {}, &OutputError::error_over_limit);
}

double Verdict::error_on_given() const {
  double largest = refusal.empty() ? 0 : std::numeric_limits<double>::infinity();
  for (const OutputError& output : outputs) largest = std::max(largest, output.error_over_limit);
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
