#include "search/margin.h"

#include <cmath>

namespace halfwise {

double error_on_many_inputs(const Verdict& verdict) {
  double error_over_limit = verdict.error_over_limit();
  for (const MetricScore& metric : verdict.metrics)
    error_over_limit = std::max(error_over_limit, metric.error_over_limit * metric.coarseness);
  return error_over_limit;
}

double tail_of(std::vector<double> by_sample) {
  constexpr double kTypical = 0.35;  // counts as one more sample
  std::erase_if(by_sample,
                [](double error_over_limit) { return !(error_over_limit > 0 && std::isfinite(error_over_limit)); });
  std::ranges::sort(by_sample, std::greater{});
  const size_t count = std::min<size_t>(by_sample.size() / 2, 10);
  double total = kTypical;
  for (size_t index = 0; index < count; ++index)
    total += std::pow(by_sample[index] / by_sample[0], 2) - std::pow(by_sample[count] / by_sample[0], 2);
  return total / static_cast<double>(count + 1);
}

double Margin::for_tail(double tail) const {
  constexpr double kForFitting = 1.3;
  const double in_use = std::max(observed_ratio.value_or(1), 1.0) * (is_fitted && !given ? kForFitting : 1);
  if (given) return *given * in_use;
  // A further input is the worst with a chance of 1 in samples + 1, and beyond that its squared error is exponential.
  constexpr double kOneIn = 50;
  const double for_data =
      std::sqrt(1 + tail * std::max(std::log(kOneIn / static_cast<double>(distinct_samples + 1)), 0.0));
  // Another runtime's luck in its worst element is partly the luck that sets the samples apart.
  constexpr double kIndependentVariance = 2.0 / 3;
  const double for_runtime = (1 / kAim - 1) * std::sqrt(kIndependentVariance);
  return (1 + std::hypot(for_data - 1, for_runtime)) * in_use;
}

}  // namespace halfwise
