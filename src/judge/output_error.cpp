#include "judge/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace halfwise {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

double statistic_of(std::vector<double> errors, const Tolerance& tolerance) {
  const auto count = static_cast<double>(errors.size());
  if (tolerance.statistic == Statistic::kMax) return std::ranges::max(errors);
  if (tolerance.statistic == Statistic::kMean) return std::accumulate(errors.begin(), errors.end(), 0.0) / count;
  // Between two elements a quantile is interpolated, as NumPy's is.
  const double place = (count - 1) * (tolerance.statistic == Statistic::kMedian ? 0.5 : tolerance.quantile);
  const auto below = errors.begin() + static_cast<ptrdiff_t>(place);
  std::nth_element(errors.begin(), below, errors.end());
  const double above = below + 1 == errors.end() ? *below : *std::min_element(below + 1, errors.end());
  return std::lerp(*below, above, place - std::floor(place));
}

/// The statistic of the absolute errors, and of the relative ones.
std::pair<double, double> statistics(const std::vector<double>& got, const std::vector<double>& wanted,
                                     const Tolerance& tolerance) {
  std::vector<double> absolute(got.size());
  std::vector<double> relative(got.size());
  for (size_t at = 0; at < got.size(); ++at) {
    absolute[at] = got[at] == wanted[at] ? 0 : std::abs(got[at] - wanted[at]);
    relative[at] = absolute[at] / (wanted[at] == 0 ? std::numeric_limits<double>::epsilon() : std::abs(wanted[at]));
  }
  return {statistic_of(std::move(absolute), tolerance), statistic_of(std::move(relative), tolerance)};
}

}  // namespace

double OutputError::add(const std::string& sample, const Tensor& values, const Tensor& reference) {
  if (values.shape() != reference.shape()) {
    if (!mismatch) mismatch = {sample, values.shape(), reference.shape()};
    return error_over_limit = kNoLimit;
  }
  const int64_t not_finite = histogram.back();
  double here = 0;
  double needed_atol = 0;
  const std::vector<double> got = values.to_doubles();
  const std::vector<double> wanted = reference.to_doubles();
  elements += values.size();
  int64_t worst_here = -1;
  const bool is_of_ratios = tolerance.is_structured && tolerance.statistic != Statistic::kElementwise;
  std::vector<double> ratios;
  for (int64_t at = 0; at < values.size(); ++at) {
    const double error = got[at] == wanted[at] ? 0 : std::abs(got[at] - wanted[at]);
    double ratio = kNoLimit;
    if (std::isfinite(error)) {
      // A typed --atol replaces the default's wider rtol.
      const double relative_limit =
          (tolerance.is_structured ? kPolygraphyDefault : tolerance.rtol) * std::abs(wanted[at]);
      ratio = error == 0 ? 0 : error / tolerance.limit_at(values.shape(), at, wanted[at]);
      if (is_of_ratios) ratios.push_back(ratio);
      ++histogram[std::ranges::count_if(kBucketEnds, [&](double end) { return ratio > end; })];
      largest = std::max(largest, error);
      total += error;
      total_of_squares += error * error;
      if (std::isfinite(ratio)) squares_over_limit += ratio * ratio;
      if (error > relative_limit) needed_atol = std::max(needed_atol, error);
    } else {
      ++histogram.back();
      if (std::isnan(wanted[at])) {
        ++reference_nans;
      } else {
        ++(std::isnan(got[at]) ? nans : infinities);
      }
    }
    if (std::isfinite(wanted[at])) largest_reference = std::max(largest_reference, std::abs(wanted[at]));
    if (ratio > 1) ++failures;
    here = std::max(here, ratio);
    if (ratio > worst_over_limit) {
      worst_over_limit = ratio;
      worst_here = at;
    }
  }
  if (worst_here >= 0) worst = {sample, unravel(worst_here, values.shape()), got[worst_here], wanted[worst_here]};
  const bool finite = histogram.back() == not_finite;
  if (tolerance.statistic != Statistic::kElementwise && finite && here > 0) {
    const auto [absolute, relative] = statistics(got, wanted, tolerance);
    here = absolute == 0 ? 0 : std::fmin(absolute / tolerance.atol, relative / tolerance.rtol);
    if (is_of_ratios) here = statistic_of(std::move(ratios), tolerance);
    needed_atol = relative > tolerance.rtol || is_of_ratios ? absolute : 0;
  }
  largest_beyond_rtol = std::max(largest_beyond_rtol, needed_atol);
  if (tolerance.binding || !finite) error_over_limit = std::max(error_over_limit, here);
  return here;
}

double OutputError::mean() const {
  return total / static_cast<double>(std::max<int64_t>(elements - histogram.back(), 1));
}

double OutputError::rms() const {
  return std::sqrt(total_of_squares / static_cast<double>(std::max<int64_t>(elements - histogram.back(), 1)));
}

std::optional<double> OutputError::passing_atol() const {
  if (mismatch || histogram.back() > 0) return std::nullopt;
  return round_up_to_two_digits(largest_beyond_rtol);
}

}  // namespace halfwise
