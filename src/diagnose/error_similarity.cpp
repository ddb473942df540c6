#include "diagnose/error_similarity.h"

#include <algorithm>
#include <cmath>

namespace halfwise {
namespace {

constexpr double kTiny = 1e-7;  // FP32's own noise, relative to an output's RMS

double factor_between(double a, double b) { return (std::max(a, b) + kTiny) / (std::min(a, b) + kTiny); }

}  // namespace

ErrorSimilarity::ErrorSimilarity(const std::vector<double>& observed, const std::vector<double>& candidate)
    : count(observed.size()) {
  std::vector<double> seen;
  std::vector<double> made;
  double seen_squares = 0;
  double made_squares = 0;
  double products = 0;
  for (size_t at = 0; at < count; ++at) {
    observed_broken += std::isnan(observed[at]) ? 1 / static_cast<double>(count) : 0;
    candidate_broken += std::isnan(candidate[at]) ? 1 / static_cast<double>(count) : 0;
    if (std::isnan(observed[at]) || std::isnan(candidate[at])) continue;
    seen.push_back(std::abs(observed[at]));
    made.push_back(std::abs(candidate[at]));
    seen_squares += observed[at] * observed[at];
    made_squares += candidate[at] * candidate[at];
    products += observed[at] * candidate[at];
  }
  if (seen_squares == 0) return;
  size_ratio = std::sqrt(made_squares / seen_squares);
  correlation = made_squares > 0 ? products / std::sqrt(seen_squares * made_squares) : 0;
  left = std::sqrt(std::max(seen_squares - 2 * products + made_squares, 0.0) / seen_squares);
  for (const double share : {0.5, 0.9, 0.99}) {
    const auto rank = static_cast<ptrdiff_t>(share * static_cast<double>(seen.size()));
    std::ranges::nth_element(seen, seen.begin() + rank);
    std::ranges::nth_element(made, made.begin() + rank);
    spread_factor = std::max(spread_factor, factor_between(seen[rank], made[rank]));
  }
}

bool ErrorSimilarity::breaks_alike() const {
  return (observed_broken > 0) == (candidate_broken > 0) &&
         std::max(observed_broken, candidate_broken) <= 4 * std::min(observed_broken, candidate_broken);
}

bool ErrorSimilarity::same_precision() const {
  if (!breaks_alike() || observed_broken > 0) return breaks_alike();
  const double slack = count < 1000 ? 2 : 1;  // few elements give rough statistics
  const double size_factor = factor_between(size_ratio, 1);
  if (size_factor < 1.25 * slack && spread_factor < 1.4 * slack) return true;
  return size_factor < 2 * slack && spread_factor < 3 * slack && correlation > 0.25;
}

double ErrorSimilarity::distance() const {
  return std::log(factor_between(size_ratio, 1)) + std::log(spread_factor) - correlation;
}

}  // namespace halfwise
