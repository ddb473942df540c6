#include "measure/reference.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/text.h"
#include "rewrite/last_bit_noise.h"
#include "rewrite/widen.h"

namespace halfwise {
namespace {

constexpr double kPolygraphyDefault = 1e-5;

/// One hundredth of the largest finite magnitude. Integers must be exact.
Tolerance default_tolerance(const std::vector<std::vector<Tensor>>& outputs, size_t index) {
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

/// Where each of `wanted` is among `ports`.
std::vector<size_t> match(const std::vector<Port>& wanted, const std::vector<Port>& ports, const char* complaint) {
  std::vector<size_t> places;
  for (const Port& port : wanted) {
    const auto found = std::ranges::find(ports, port.name, &Port::name);
    if (found == ports.end())
      throw InputError("{} '{}'; compare two models with the same inputs and outputs", complaint, port.name);
    places.push_back(found - ports.begin());
  }
  return places;
}

}  // namespace

std::vector<Tensor> run_sample(Runner& runner, const Sample& sample) {
  try {
    return runner.run(sample.inputs);
  } catch (const InputError& error) {
    throw InputError("the model cannot run on the sample '{}': {}", sample.name, error.what());
  }
}

Reference::Reference(const Job& job, const std::vector<Sample>& more)
    : job_(job), model_(widen(job.model)), samples_(job.samples), order_(job.samples.size() + more.size()) {
  const Criteria& criteria = job.options.criteria;
  require_outputs(criteria.atol, model_.graph.outputs, "--atol");
  require_outputs(criteria.rtol, model_.graph.outputs, "--rtol");
  require_outputs(criteria.statistic, model_.graph.outputs, "--check-error-stat");
  require_outputs(criteria.quantile, model_.graph.outputs, "--error-quantile");
  Recording labels = criteria.labels.empty() ? Recording() : load_recording(criteria.labels, samples_);
  samples_.insert(samples_.end(), more.begin(), more.end());
  if (!labels.empty()) labels.resize(samples_.size());
  coverage_ = job.coverage(samples_, {});
  std::iota(order_.begin(), order_.end(), 0);
  Runner runner(model_, job.devices, job.devices.cpu());
  for (const Sample& sample : samples_) {
    job.options.progress(fmt::format("FP32 reference: sample {} of {}", outputs_.size() + 1, samples_.size()));
    outputs_.push_back(run_sample(runner, sample));
  }
  if (!criteria.metrics.empty()) require_no_nan();
  metrics_ = Metrics(criteria, model_.graph.outputs, outputs_, std::move(labels));
  choose_tolerances();
  check_blanks();
}

/// An integer may well be 0 throughout, as a class or a count.
void Reference::check_blanks() {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> names;
  for (size_t index = 0; index < tolerances_.size(); ++index) {
    const auto is_blank = [&](const std::vector<Tensor>& outputs) {
      const Tensor& output = outputs[index];
      return output.size() == 0 ||
             (is_float(output.dtype()) && std::ranges::count(output.to_doubles(), 0.0) == output.size());
    };
    if (std::ranges::all_of(outputs_, is_blank)) names.push_back(fmt::format("'{}'", model_.graph.outputs[index].name));
  }
  coverage_.is_blank = names.size() == tolerances_.size();
  if (names.empty()) return;
  if (names.size() > kMostNamed) {
    names[kMostNamed] = fmt::format("and {} more", names.size() - kMostNamed);
    names.resize(kMostNamed + 1);
  }
  coverage_.cautions.push_back(
      fmt::format("The reference is all zeros or empty for {}, on every sample, so little was checked there.",
                  fmt::join(names, ", ")));
}

void Reference::check_noise() {
  constexpr size_t kMostSamples = 8;
  constexpr double kOfLimit = 0.5;
  std::optional<Model> model = with_last_bit_noise(model_);
  if (!model) return;
  Runner runner(std::move(*model), job_.devices, job_.devices.cpu());
  Verdict verdict = empty_verdict({});
  std::vector<double> sizes;
  const size_t count = std::min(samples_.size(), kMostSamples);
  for (size_t done = 0; done < count; ++done) {
    job_.options.progress(fmt::format("FP32's own noise: sample {} of {}", done + 1, count));
    const size_t sample = done * samples_.size() / count;
    try {
      add_sample(verdict, sample, runner.run(samples_[sample].inputs), sizes);
    } catch (const InputError&) {
      continue;  // a changed bit may make an index wrong, which says nothing of the outputs
    }
  }
  const OutputError& worst = verdict.worst();
  if (worst.error_over_limit <= kOfLimit || worst.reference_nans > 0) return;
  coverage_.cautions.push_back(fmt::format(
      "FP32 itself is too noisy for this tolerance: changes in the last bit inside the model move '{}' {}. Another "
      "runtime may miss it even in FP32; loosen it, or use a metric.",
      worst.name,
      std::isfinite(worst.error_over_limit) ? fmt::format("by {} times the limit", number(worst.error_over_limit))
                                            : "beyond any limit"));
}

/// A metric replaces an output's tolerance, unless that names the output, or would otherwise apply to nothing.
void Reference::choose_tolerances() {
  const Criteria& criteria = job_.options.criteria;
  const std::vector<Port>& ports = model_.graph.outputs;
  bool all_covered = true;
  for (size_t index = 0; index < ports.size(); ++index) all_covered = all_covered && metrics_.covers(index);
  for (size_t index = 0; index < ports.size(); ++index) {
    const std::string& name = ports[index].name;
    const std::optional<double> atol = setting(criteria.atol, name);
    const std::optional<double> rtol = setting(criteria.rtol, name);
    const bool named = criteria.atol.contains(name) || criteria.rtol.contains(name);
    const bool binding = !metrics_.covers(index) || named || (all_covered && (atol || rtol));
    Tolerance tolerance = binding && (atol || rtol)
                              ? Tolerance{atol.value_or(kPolygraphyDefault), rtol.value_or(kPolygraphyDefault)}
                              : default_tolerance(outputs_, index);
    tolerance.statistic = setting(criteria.statistic, name).value_or(tolerance.statistic);
    tolerance.quantile = setting(criteria.quantile, name).value_or(tolerance.quantile);
    tolerance.binding = binding;
    if (!binding && tolerance.atol == 0) tolerance.atol = 1;
    tolerances_.push_back(tolerance);
    if (binding && !atol && !rtol) defaulted_.push_back(name);
  }
}

Reference Reference::subset(const std::vector<size_t>& samples) const {
  Reference part = *this;
  part.samples_.clear();
  part.outputs_.clear();
  part.order_.clear();
  for (const size_t sample : samples) {
    part.order_.push_back(part.samples_.size());
    part.samples_.push_back(samples_[sample]);
    part.outputs_.push_back(outputs_[sample]);
  }
  part.coverage_ = job_.coverage(part.samples_, {});
  part.coverage_.cautions = coverage_.cautions;
  part.coverage_.is_blank = coverage_.is_blank;
  part.metrics_ = metrics_.subset(samples);
  return part;
}

bool Reference::is_elementwise() const {
  return metrics_.empty() && std::ranges::all_of(tolerances_, [](const Tolerance& tolerance) {
           return tolerance.statistic == Statistic::kElementwise || tolerance.statistic == Statistic::kMax;
         });
}

void Reference::require_no_nan() const {
  for (size_t sample = 0; sample < outputs_.size(); ++sample) {
    for (size_t index = 0; index < outputs_[sample].size(); ++index) {
      if (std::ranges::none_of(outputs_[sample][index].to_doubles(), [](double value) { return std::isnan(value); }))
        continue;
      throw InputError(
          "the output '{}' has NaN even in FP32, on the sample '{}', so 16-bit arithmetic is not the cause; "
          "check that sample, and the model",
          model_.graph.outputs[index].name, samples_[sample].name);
    }
  }
}

Verdict Reference::empty_verdict(Numerics numerics) const {
  Verdict verdict{{}, defaulted_, coverage_, {}, {}, std::vector<double>(samples_.size())};
  verdict.coverage.numerics = numerics;
  for (size_t index = 0; index < tolerances_.size(); ++index)
    verdict.outputs.push_back({model_.graph.outputs[index].name, tolerances_[index]});
  return verdict;
}

/// `sizes` gets the RMS error of the outputs that metrics judge.
void Reference::add_sample(Verdict& verdict, size_t sample, const std::vector<Tensor>& outputs,
                           std::vector<double>& sizes) const {
  sizes.resize(samples_.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& wanted = outputs_[sample][index];
    const bool other_rows =
        outputs[index].shape() != wanted.shape() && !tolerances_[index].binding && metrics_.matches_rows(index);
    if (outputs[index].dtype() == DType::kUndefined || other_rows) continue;
    OutputError& error = verdict.outputs[index];
    const double before = error.squares_over_limit;
    const double error_over_limit = error.add(samples_[sample].name, outputs[index], wanted);
    if (tolerances_[index].binding || std::isinf(error_over_limit))
      verdict.by_sample[sample] = std::max(verdict.by_sample[sample], error_over_limit);
    if (metrics_.covers(index) && wanted.size() > 0)
      sizes[sample] = std::hypot(sizes[sample],
                                 std::sqrt((error.squares_over_limit - before) / static_cast<double>(wanted.size())));
  }
}

void Reference::add_metrics(Verdict& verdict, const Outputs& outputs, const std::vector<double>& sizes) const {
  verdict.metrics = metrics_.judge(outputs);
  const double largest = std::ranges::max(sizes);
  for (const MetricScore& metric : verdict.metrics) {
    for (size_t sample = 0; sample < sizes.size(); ++sample) {
      if (sizes[sample] > 0)
        verdict.by_sample[sample] =
            std::max(verdict.by_sample[sample], metric.error_over_limit * sizes[sample] / largest);
    }
  }
}

Verdict Reference::judge(const Outputs& outputs) const {
  Verdict verdict = empty_verdict({});
  std::vector<double> sizes;
  Outputs own = outputs;
  for (size_t sample = 0; sample < own.size(); ++sample) {
    own[sample].resize(tolerances_.size());
    add_sample(verdict, sample, own[sample], sizes);
  }
  add_metrics(verdict, own, sizes);
  return verdict;
}

Verdict Reference::judge(Model typed, const Trial& trial) {
  const std::vector<size_t> sources =
      match(typed.graph.inputs, model_.graph.inputs, "only the second model has the input");
  const std::vector<size_t> places =
      match(model_.graph.outputs, typed.graph.outputs, "the second model lacks the output");
  Verdict verdict = empty_verdict(trial.numerics);

  const auto count_work = [&](Lowering& lowering) {
    std::vector<Value> outputs = lowering.lower_model();
    verdict.shares.add(lowering);
    return outputs;
  };
  Runner runner(std::move(typed), job_.devices, job_.devices.chosen(), trial.numerics, count_work);
  Outputs outputs(order_.size());
  std::vector<double> sizes;
  for (auto next = order_.begin(); next != order_.end(); ++next) {
    verdict.coverage.samples = next - order_.begin() + 1;
    job_.options.progress(fmt::format("{}: sample {} of {}", trial.label, verdict.coverage.samples, order_.size()));
    Sample sample{samples_[*next].name, {}};
    for (const size_t source : sources) sample.inputs.push_back(samples_[*next].inputs[source]);
    const std::vector<Tensor> results = run_sample(runner, sample);
    for (const size_t place : places) outputs[*next].push_back(results[place]);
    add_sample(verdict, *next, outputs[*next], sizes);
    if (trial.keep == nullptr && metrics_.empty()) outputs[*next].clear();
    const bool large = verdict.spread() >= trial.give_up_above_spread || std::isinf(verdict.error_over_limit());
    if (verdict.error_over_limit() > trial.give_up_above && large) {
      std::rotate(order_.begin(), next, next + 1);
      break;
    }
  }
  if (verdict.coverage.samples == samples_.size()) add_metrics(verdict, outputs, sizes);
  if (trial.keep != nullptr) *trial.keep = std::move(outputs);
  return verdict;
}

}  // namespace halfwise
