#include "judge/judge.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/error.h"
#include "base/lists.h"
#include "base/text.h"
#include "judge/output_patterns.h"

namespace halfwise {
namespace {

std::vector<Tensor> column_of(const Outputs& outputs, size_t index) {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (const std::vector<Tensor>& sample : outputs) tensors.push_back(sample[index]);
  return tensors;
}

/// The output's own, or else that for the rest if it `takes_rest`.
template <class T>
std::optional<T> setting(const ByOutput<T>& settings, const std::string& output, bool takes_rest = true) {
  const auto found = settings.find(settings.contains(output) || !takes_rest ? output : "");
  return found == settings.end() ? std::nullopt : std::optional(found->second);
}

std::string quoted_names(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 3;
  return fmt::format("'{}'{}", fmt::join(std::span(names).first(std::min(names.size(), kMostNamed)), "', '"),
                     names.size() > kMostNamed ? fmt::format(", and {} more", names.size() - kMostNamed) : "");
}

bool names_output(const Criteria& criteria, const std::string& output) {
  return criteria.atol.contains(output) || criteria.rtol.contains(output);
}

bool takes_worst(const Tolerance& tolerance) {
  return tolerance.statistic == Statistic::kElementwise || tolerance.statistic == Statistic::kMax;
}

}  // namespace

Judge::Judge(const Criteria& given, std::vector<Port> ports, std::vector<std::string> names, Outputs reference,
             Recording labels, const Feedback& feedback)
    : ports_(std::move(ports)), names_(std::move(names)), reference_(std::move(reference)) {
  std::vector<bool> are_state(ports_.size());
  for (const StatePair& pair : feedback.pairs) are_state[pair.output] = true;
  const Criteria criteria = with_outputs_named(given, ports_, are_state);
  if (!criteria.metrics.empty()) require_no_nan();
  metrics_ = Metrics(criteria, ports_, reference_, std::move(labels));
  choose_tolerances(criteria, feedback);
  for (size_t index = 0; index < ports_.size(); ++index) evidence_.push_back(evidence_of(index, criteria));
}

/// A metric replaces an output's tolerance, unless that names the output, or would otherwise apply to nothing.
/// Integers are labels, indices or counts, so only what names them loosens them.
/// State counts by its effect. Unless the user has called it state, a tolerance that they give holds for it as well.
void Judge::choose_tolerances(const Criteria& criteria, const Feedback& feedback) {
  bool all_covered = true;
  for (size_t index = 0; index < ports_.size(); ++index)
    all_covered = all_covered && (metrics_.covers(index) || feedback.has_output(index));
  for (size_t index = 0; index < ports_.size(); ++index) {
    const std::string& name = ports_[index].name;
    const bool named = names_output(criteria, name);
    const bool takes_rest = named || is_float(reference_[0][index].dtype());
    const std::optional<double> atol = setting(criteria.atol, name, takes_rest);
    const std::optional<double> rtol = setting(criteria.rtol, name, takes_rest);
    const bool binding =
        named || (feedback.has_output(index) ? !feedback.is_given && (atol || rtol)
                                             : !metrics_.covers(index) || (all_covered && (atol || rtol)));
    Tolerance tolerance = binding && (atol || rtol)
                              ? Tolerance{atol.value_or(kPolygraphyDefault), rtol.value_or(kPolygraphyDefault)}
                              : default_tolerance(column_of(reference_, index));
    tolerance.statistic = setting(criteria.statistic, name, takes_rest).value_or(tolerance.statistic);
    tolerance.quantile = setting(criteria.quantile, name).value_or(tolerance.quantile);
    tolerance.binding = binding;
    if (!binding && tolerance.atol == 0) tolerance.atol = 1;
    tolerances_.push_back(tolerance);
    if (binding && !atol && !rtol) defaulted_.push_back(name);
  }
}

Judge::Evidence Judge::evidence_of(size_t output, const Criteria& criteria) const {
  const std::vector<Tensor> tensors = column_of(reference_, output);
  const auto is_zero = [](const Tensor& tensor) {
    return std::ranges::count(tensor.to_doubles(), 0.0) == tensor.size();
  };
  if (std::ranges::all_of(tensors, is_zero)) {
    // An integer may well be 0 throughout, as a class or a count.
    const bool is_empty = std::ranges::all_of(tensors, [](const Tensor& tensor) { return tensor.size() == 0; });
    return is_empty || is_float(tensors[0].dtype()) ? Evidence::kBlank : Evidence::kChecked;
  }
  if (metrics_.covers(output)) return Evidence::kChecked;
  OutputError zeros{"", tolerances_[output]};
  for (const Tensor& tensor : tensors) {
    if (zeros.add("", Tensor::zeros(DType::kF32, tensor.shape()), tensor) > 1) return Evidence::kChecked;
  }
  const bool is_unbound =
      zeros.largest_reference <= 1 && zeros.tolerance.atol >= 1 && !names_output(criteria, ports_[output].name);
  return is_unbound ? Evidence::kUnbound : Evidence::kLoose;
}

std::optional<NotChecked> Judge::loose_tolerance(const std::vector<Evidence>& evidence) const {
  auto found = std::ranges::find(evidence, Evidence::kUnbound);
  if (found == evidence.end() && std::ranges::count(evidence, Evidence::kChecked) == 0)
    found = std::ranges::find(evidence, Evidence::kLoose);
  if (found == evidence.end()) return std::nullopt;
  const size_t output = found - evidence.begin();
  const std::string& name = ports_[output].name;
  const Tolerance& tolerance = tolerances_[output];
  OutputError error{name, {}};
  for (const Tensor& tensor : column_of(reference_, output)) error.add("", tensor, tensor);
  return NotChecked(
      fmt::format("the tolerance, atol {:g} and rtol {:g}, would pass all zeros for '{}', whose values reach {}",
                  tolerance.atol, tolerance.rtol, name, number(error.largest_reference)),
      tolerance.statistic == Statistic::kElementwise
          ? fmt::format("give it a tighter one, as in --atol {}:{:g}, or samples on which it is larger", name,
                        default_tolerance(column_of(reference_, output)).atol)
          : "give it a tighter one, or another --check-error-stat");
}

void Judge::require_real_tolerance() const {
  if (const std::optional<NotChecked> loose = loose_tolerance(evidence_)) throw NotChecked(*loose);
}

Judge Judge::subset(const std::vector<size_t>& samples) const {
  Judge part = *this;
  part.names_ = picked(names_, samples);
  part.reference_ = picked(reference_, samples);
  part.metrics_ = metrics_.subset(samples);
  part.given_ = samples.size();
  return part;
}

void Judge::add_derived(std::string name, std::vector<Tensor> reference) {
  names_.push_back(std::move(name));
  reference_.push_back(std::move(reference));
}

std::optional<Tensor> Judge::probe(size_t sample, size_t output, double size, std::mt19937_64& random) const {
  // Beside a tolerance on every element of some output, a few likely candidates would count for nothing.
  if (metrics_.matches_rows(output) && std::ranges::any_of(tolerances_, &Tolerance::binding)) return std::nullopt;
  return metrics_.probe(reference_[sample], output, size, random);
}

bool Judge::is_elementwise() const { return metrics_.empty() && std::ranges::all_of(tolerances_, takes_worst); }

bool Judge::heeds_outliers() const {
  for (size_t output = 0; output < ports_.size(); ++output) {
    if (metrics_.matches_rows(output) || (tolerances_[output].binding && takes_worst(tolerances_[output]))) return true;
  }
  return false;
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

Verdict Judge::begin(Coverage coverage) const { return begin(std::move(coverage), evidence_); }

Verdict Judge::begin(Coverage coverage, const std::vector<Evidence>& evidence) const {
  for (const auto& [kind, caution] :
       {std::pair(Evidence::kAbsent, "No values were saved for {}, so nothing was checked there."),
        {Evidence::kLoose, "The tolerance would pass all zeros for {}, so little was checked there."},
        {Evidence::kBlank,
         "The reference is all zeros or empty for {}, on every sample, so little was checked there."}}) {
    std::vector<std::string> names;
    for (size_t index = 0; index < ports_.size(); ++index) {
      if (evidence[index] == kind) names.push_back(ports_[index].name);
    }
    if (!names.empty())
      coverage.cautions.insert(coverage.cautions.begin(), fmt::format(fmt::runtime(caution), quoted_names(names)));
  }
  coverage.not_checked = loose_tolerance(evidence);
  if (!coverage.not_checked && std::ranges::count(evidence, Evidence::kChecked) == 0) {
    coverage.not_checked.emplace(
        "the reference is all zeros or empty, in every output and on every sample, so a pass would prove nothing",
        "give samples on which the model finds something, and check how they are scaled");
  }
  Verdict verdict{{}, defaulted_, std::move(coverage)};
  verdict.by_sample = verdict.metric_errors = std::vector<double>(given_);
  for (size_t index = 0; index < ports_.size(); ++index)
    verdict.outputs.push_back({ports_[index].name, tolerances_[index]});
  if (names_.size() > given_) verdict.derived = {verdict.outputs, std::vector<double>(names_.size() - given_)};
  return verdict;
}

void Judge::add_sample(Verdict& verdict, size_t sample, const std::vector<Tensor>& outputs) const {
  const bool is_derived = sample >= given_;
  double& worst = is_derived ? verdict.derived.by_sample[sample - given_] : verdict.by_sample[sample];
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& wanted = reference_[sample][index];
    const bool other_rows =
        outputs[index].shape() != wanted.shape() && !tolerances_[index].binding && metrics_.matches_rows(index);
    if (outputs[index].dtype() == DType::kUndefined || other_rows) continue;
    OutputError& error = (is_derived ? verdict.derived.outputs : verdict.outputs)[index];
    const double before = error.squares_over_limit;
    const double over_limit = error.add(names_[sample], outputs[index], wanted);
    if (tolerances_[index].binding || std::isinf(over_limit)) worst = std::max(worst, over_limit);
    if (is_derived || !metrics_.covers(index) || wanted.size() == 0) continue;
    const double rms = std::sqrt((error.squares_over_limit - before) / static_cast<double>(wanted.size()));
    double& so_far = verdict.metric_errors[sample];
    so_far = std::sqrt(so_far * so_far + rms * rms);  // std::hypot would tie the wheels to glibc 2.35
  }
}

void Judge::add_metrics(Verdict& verdict, const Outputs& outputs) const {
  verdict.metrics = metrics_.judge({outputs.begin(), outputs.begin() + static_cast<ptrdiff_t>(given_)});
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
  for (std::vector<Tensor>& sample : outputs) sample.resize(ports_.size());
  std::vector<Evidence> evidence = evidence_;
  for (size_t index = 0; index < ports_.size(); ++index) {
    if (std::ranges::count(column_of(outputs, index), DType::kUndefined, &Tensor::dtype) == std::ssize(outputs))
      evidence[index] = Evidence::kAbsent;
  }
  Verdict verdict = begin(std::move(coverage), evidence);
  for (size_t sample = 0; sample < outputs.size(); ++sample) add_sample(verdict, sample, outputs[sample]);
  add_metrics(verdict, outputs);
  return verdict;
}

}  // namespace halfwise
