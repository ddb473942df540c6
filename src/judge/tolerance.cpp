#include "judge/tolerance.h"

#include <fmt/core.h>

#include <limits>
#include <numeric>

namespace halfwise {
namespace {

constexpr double kShareAllowed = 0.01;
/// Up to here, values may be probabilities or a mask, of which nearly all are tiny and the few large ones matter.
constexpr double kUnit = 1;
/// So many values show a scale. Fewer may all be small by chance.
constexpr size_t kEnoughValues = 16;

/// The finite magnitudes above 0 of an output, or of one of its columns.
struct Magnitudes {
  std::vector<float> values;

  double largest = 0;
  bool are_whole = true;

  void add(double value) {
    if (!std::isfinite(value) || value == 0) return;
    values.push_back(static_cast<float>(std::abs(value)));

    largest = std::max(largest, std::abs(value));
    are_whole = are_whole && value == std::floor(value);
  }

  /// The largest that is within 16 times the typical one. That is the median of those well below the top, so that
  /// sentinels do not count even where they are the majority.
  double ordinary() {
    if (largest <= kUnit) return largest;
    auto end = std::partition(values.begin(), values.end(), [this](float value) { return value < largest / 4; });
    if (static_cast<size_t>(end - values.begin()) < kEnoughValues) end = values.end();
    const auto median = values.begin() + (end - values.begin()) / 2;
    std::nth_element(values.begin(), median, end);
    const double most = std::max(kUnit, 16.0 * *median);
    if (largest <= most) return largest;
    return std::max(kUnit, largest_within(most));
  }

  [[nodiscard]] double largest_within(double most) const {
    float found = 0;
    for (const float value : values) found = value <= most ? std::max(found, value) : found;
    return found;
  }
};

/// The scale of each slice of an output along one axis.
struct Slices {
  size_t axis = 0;
  std::vector<double> scales;
  std::vector<bool> are_labels;
  bool has_outliers = false;

  [[nodiscard]] double spread() const {
    return scales.empty() ? 1 : std::ranges::max(scales) / std::ranges::min(scales);
  }
};

bool may_hold_columns(const std::vector<Tensor>& reference, size_t axis) {
  constexpr int64_t kMostColumns = 2048;
  const Dims& first = reference[0].shape();
  return axis < first.size() && first[axis] > 1 && first[axis] <= kMostColumns &&
         std::ranges::all_of(reference, [&](const Tensor& tensor) {
           return tensor.shape().size() == first.size() && tensor.shape()[axis] == first[axis];
         });
}

/// Slices of like scale share the largest. So do all within kUnit, since a class that no sample shows has tiny scores.
void share_scales(std::vector<double>& scales, bool are_well_sampled) {
  std::vector<size_t> order(scales.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater{}, [&](size_t slice) { return scales[slice]; });
  double shared = scales[order[0]];
  double previous = shared;
  for (const size_t slice : order) {
    const double own = scales[slice];
    if (own > 0 && shared > kUnit && own < (are_well_sampled ? shared / 8 : previous / 16)) shared = own;
    previous = own;
    scales[slice] = shared;
  }
}

/// `ordinary` is that of the whole output.
Slices slices_along(const std::vector<Tensor>& reference, size_t axis, double ordinary) {
  if (!may_hold_columns(reference, axis)) return {};
  std::vector<Magnitudes> columns(reference[0].shape()[axis]);
  size_t count = 0;
  for (const Tensor& tensor : reference) {
    const std::vector<double> values = tensor.to_doubles();
    const int64_t stride = row_major_strides(tensor.shape())[axis];
    for (size_t at = 0; at < values.size(); ++at) columns[at / stride % columns.size()].add(values[at]);
    count += values.size();
  }
  const bool all_whole = std::ranges::all_of(columns, &Magnitudes::are_whole);
  Slices slices{axis, {}, {}};
  for (Magnitudes& column : columns) {
    // Sentinels are all alike.
    const bool has_sentinels = column.largest > 4 * ordinary &&
                               column.largest_within(column.largest / 2) <= std::min(ordinary, column.largest / 8);
    const double usual = column.values.size() < kEnoughValues ? column.largest : column.ordinary();
    slices.scales.push_back(has_sentinels ? column.largest_within(ordinary) : usual);
    slices.are_labels.push_back(column.are_whole && !all_whole);
    slices.has_outliers = slices.has_outliers || column.largest > slices.scales.back();
  }
  if (std::ranges::max(slices.scales) == 0) return {};
  share_scales(slices.scales, count >= kEnoughValues * columns.size());
  return slices;
}

/// Along the channels or the last axis, whichever differ more.
Slices most_distinct_slices(const std::vector<Tensor>& reference, double ordinary) {
  const size_t rank = reference[0].shape().size();
  Slices columns = rank > 0 ? slices_along(reference, rank - 1, ordinary) : Slices();
  Slices channels = rank > 2 ? slices_along(reference, 1, ordinary) : Slices();
  return channels.spread() > columns.spread() ? channels : columns;
}

}  // namespace

Tolerance default_tolerance(const std::vector<Tensor>& reference) {
  if (!is_float(reference[0].dtype())) return {};
  Magnitudes all;
  for (const Tensor& tensor : reference) {
    for (const double value : tensor.to_doubles()) all.add(value);
  }
  if (all.largest == 0) return {kPolygraphyDefault, kPolygraphyDefault};
  const auto atol_for = [](double scale) { return round_up_to_two_digits(scale / (1 / kShareAllowed)); };
  const double ordinary = all.ordinary();
  all.values = {};
  bool has_outliers = all.largest > ordinary;
  Tolerance tolerance{atol_for(ordinary)};
  if (const Slices slices = all.largest > kUnit ? most_distinct_slices(reference, ordinary) : Slices();
      slices.spread() > 1) {
    constexpr double kBetweenLabels = 0.5;
    tolerance.axis = slices.axis;
    tolerance.are_labels = slices.are_labels;
    for (size_t slice = 0; slice < slices.scales.size(); ++slice) {
      const double atol = atol_for(slices.scales[slice]);
      tolerance.atols.push_back(slices.are_labels[slice] ? std::min(atol, kBetweenLabels) : atol);
    }
    tolerance.atol = std::ranges::max(tolerance.atols);
    has_outliers = slices.has_outliers;
  }
  tolerance.rtol = has_outliers ? kShareAllowed : kPolygraphyDefault;
  tolerance.is_structured = has_outliers || !tolerance.atols.empty();
  return tolerance;
}

double round_up_to_two_digits(double value) {
  if (value <= 0) return 0;
  // Going through text gives the very number that a user gets by typing what is printed.
  const auto two_digits = [](double number) { return std::strtod(fmt::format("{:.1e}", number).c_str(), nullptr); };
  const double nearest = two_digits(value);
  return nearest >= value ? nearest : two_digits(nearest + std::pow(10.0, std::floor(std::log10(value)) - 1));
}

}  // namespace halfwise
