#include "judge/judge.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/error.h"
#include "base/lists.h"

namespace halfwise {
namespace {

constexpr double kPolygraphyDefault = 1e-5;

/// One hundredth of the largest finite magnitude. Integers must be exact.
Tolerance default_tolerance(const Outputs& outputs, size_t index) {
  if (!is_float(outputs[0][index].dtype())) return {};
  double largest = 0;
  for (const std::vector<Tensor>& sample : outputs) {
    for (const double value : sample[index].to_doubles())
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  return {largest > 0 ? round_up_to_two_digits(largest / 100) : kPolygraphyDefault, kPolygraphyDefault};
}

template <class T>
std::optional<T> setting(const ByOutput<T>& settings, const std::string& output) {
  const auto found = settings.find(settings.contains(output) ? output : "");
  return found == settings.end() ? std::nullopt : std::optional(found->second);
}

template <class T>
void require_outputs(const ByOutput<T>& settings, const std::vector<Port>& outputs, const char* flag) {
  for (const auto& [name, value] : settings) {
    if (!name.empty() && std::ranges::count(outputs, name, &Port::name) == 0)
      throw InputError("{} names '{}', which is not an output; `halfwise inspect` lists the model's outputs", flag,
                       name);
  }
}

std::string blank_caution(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 3;
  return fmt::format("The reference is all zeros or empty for '{}'{}, on every sample, so little was checked there.",
                     fmt::join(std::span(names).first(std::min(names.size(), kMostNamed)), "', '"),
                     names.size() > kMostNamed ? fmt::format(", and {} more", names.size() - kMostNamed) : "");
}

}  // namespace

Judge::Judge(const Criteria& criteria, std::vector<Port> ports, std::vector<std::string> names, Outputs reference,
             Recording labels)
    : ports_(std::move(ports)), names_(std::move(names)), reference_(std::move(reference)) {
  require_outputs(criteria.atol, ports_, "--atol");
  require_outputs(criteria.rtol, ports_, "--rtol");
  require_outputs(criteria.statistic, ports_, "--check-error-stat");
  require_outputs(criteria.quantile, ports_, "--error-quantile");
  if (!criteria.metrics.empty()) require_no_nan();
  metrics_ = Metrics(criteria, ports_, reference_, std::move(labels));
  choose_tolerances(criteria);
  find_blank_outputs();
}

/// A metric replaces an output's tolerance, unless that names the output, or would otherwise apply to nothing.
void Judge::choose_tolerances(const Criteria& criteria) {
  bool all_covered = true;
  for (size_t index = 0; index < ports_.size(); ++index) all_covered = all_covered && metrics_.covers(index);
  for (size_t index = 0; index < ports_.size(); ++index) {
    const std::string& name = ports_[index].name;
    const std::optional<double> atol = setting(criteria.atol, name);
    const std::optional<double> rtol = setting(criteria.rtol, name);
    const bool named = criteria.atol.contains(name) || criteria.rtol.contains(name);
    const bool binding = !metrics_.covers(index) || named || (all_covered && (atol || rtol));
    Tolerance tolerance = binding && (atol || rtol)
                              ? Tolerance{atol.value_or(kPolygraphyDefault), rtol.value_or(kPolygraphyDefault)}
                              : default_tolerance(reference_, index);
    tolerance.statistic = setting(criteria.statistic, name).value_or(tolerance.statistic);
    tolerance.quantile = setting(criteria.quantile, name).value_or(tolerance.quantile);
    tolerance.binding = binding;
    if (!binding && tolerance.atol == 0) tolerance.atol = 1;
    tolerances_.push_back(tolerance);
    if (binding && !atol && !rtol) defaulted_.push_back(name);
  }
}

/// An integer may well be 0 throughout, as a class or a count.
void Judge::find_blank_outputs() {
  for (size_t index = 0; index < ports_.size(); ++index) {
    const auto is_blank = [&](const std::vector<Tensor>& outputs) {
      const Tensor& output = outputs[index];
      return output.size() == 0 ||
             (is_float(output.dtype()) && std::ranges::count(output.to_doubles(), 0.0) == output.size());
    };
    if (std::ranges::all_of(reference_, is_blank)) blank_.push_back(ports_[index].name);
  }
}

Judge Judge::subset(const std::vector<size_t>& samples) const {
  Judge part = *this;
  part.names_ = picked(names_, samples);
  part.reference_ = picked(reference_, samples);
  part.metrics_ = metrics_.subset(samples);
  return part;
}

bool Judge::is_elementwise() const {
  return metrics_.empty() && std::ranges::all_of(tolerances_, [](const Tolerance& tolerance) {
           return tolerance.statistic == Statistic::kElementwise || tolerance.statistic == Statistic::kMax;
         });
}

void Judge::require_no_nan() const {
  for (size_t sample = 0; sample < reference_.size(); ++sample) {
    for (size_t index = 0; index < ports_.size(); ++index) {
      if (std::ranges::none_of(reference_[sample][index].to_doubles(), [](double value) { return std::isnan(value); }))
        continue;
      throw InputError(
          "the output '{}' has NaN even in FP32, on the sample '{}', so 16-bit arithmetic is not the cause; "
          "check that sample, and the model",
          ports_[index].name, names_[sample]);
    }
  }
}

Verdict Judge::begin(Coverage coverage) const {
  coverage.is_blank = blank_.size() == ports_.size();
  if (!blank_.empty()) coverage.cautions.insert(coverage.cautions.begin(), blank_caution(blank_));
  Verdict verdict{{}, defaulted_, std::move(coverage)};
  verdict.by_sample = verdict.metric_errors = std::vector<double>(names_.size());
  for (size_t index = 0; index < ports_.size(); ++index)
    verdict.outputs.push_back({ports_[index].name, tolerances_[index]});
  return verdict;
}

void Judge::add_sample(Verdict& verdict, size_t sample, const std::vector<Tensor>& outputs) const {
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& wanted = reference_[sample][index];
    const bool other_rows =
        outputs[index].shape() != wanted.shape() && !tolerances_[index].binding && metrics_.matches_rows(index);
    if (outputs[index].dtype() == DType::kUndefined || other_rows) continue;
    OutputError& error = verdict.outputs[index];
    const double before = error.squares_over_limit;
    const double over_limit = error.add(names_[sample], outputs[index], wanted);
    if (tolerances_[index].binding || std::isinf(over_limit))
      verdict.by_sample[sample] = std::max(verdict.by_sample[sample], over_limit);
    if (!metrics_.covers(index) || wanted.size() == 0) continue;
    const double rms = std::sqrt((error.squares_over_limit - before) / static_cast<double>(wanted.size()));
    verdict.metric_errors[sample] = std::hypot(verdict.metric_errors[sample], rms);
  }
}

void Judge::add_metrics(Verdict& verdict, const Outputs& outputs) const {
  verdict.metrics = metrics_.judge(outputs);
  const std::vector<double>& sizes = verdict.metric_errors;
  const double largest = std::ranges::max(sizes);
  for (const MetricScore& metric : verdict.metrics) {
    for (size_t sample = 0; sample < sizes.size(); ++sample) {
      double& over_limit = verdict.by_sample[sample];
      if (sizes[sample] > 0) over_limit = std::max(over_limit, metric.error_over_limit * sizes[sample] / largest);
    }
  }
}

Verdict Judge::verdict(Coverage coverage, Outputs outputs) const {
  Verdict verdict = begin(std::move(coverage));
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    outputs[sample].resize(ports_.size());
    add_sample(verdict, sample, outputs[sample]);
  }
  add_metrics(verdict, outputs);
  return verdict;
}

}  // namespace halfwise
