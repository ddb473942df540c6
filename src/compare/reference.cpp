#include "compare/reference.h"

#include <cmath>
#include <numeric>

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

Reference::Reference(const Job& job) : job_(job), model_(widen(job.model)), order_(job.samples.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  Runner runner(model_, job.devices, job.devices.cpu());
  for (const Sample& sample : job.samples) {
    job.options.progress(fmt::format("FP32 reference: sample {} of {}", outputs_.size() + 1, job.samples.size()));
    outputs_.push_back(run_sample(runner, sample));
  }
  const Tolerance given{job.options.atol.value_or(kPolygraphyDefault), job.options.rtol.value_or(kPolygraphyDefault)};
  for (size_t index = 0; index < model_.graph.outputs.size(); ++index) {
    tolerances_.push_back(job.options.atol || job.options.rtol ? given : default_tolerance(outputs_, index));
  }
}

void Reference::require_no_nan() const {
  for (size_t sample = 0; sample < outputs_.size(); ++sample) {
    for (size_t index = 0; index < outputs_[sample].size(); ++index) {
      if (std::ranges::none_of(outputs_[sample][index].to_doubles(), [](double value) { return std::isnan(value); }))
        continue;
      throw InputError(
          "the output '{}' has NaN even in FP32, on the sample '{}', so 16-bit arithmetic is not the cause; "
          "check that sample, and the model",
          model_.graph.outputs[index].name, job_.samples[sample].name);
    }
  }
}

Verdict Reference::empty_verdict(Numerics numerics) const {
  Verdict verdict{{}, !job_.options.atol && !job_.options.rtol, job_.coverage(numerics), {}};
  for (size_t index = 0; index < tolerances_.size(); ++index)
    verdict.outputs.push_back({model_.graph.outputs[index].name, tolerances_[index]});
  return verdict;
}

Verdict Reference::judge(const std::vector<std::vector<Tensor>>& outputs) const {
  Verdict verdict = empty_verdict({});
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    for (size_t index = 0; index < tolerances_.size(); ++index) {
      if (outputs[sample][index].dtype() == DType::kUndefined) continue;
      verdict.outputs[index].add(job_.samples[sample].name, outputs[sample][index], outputs_[sample][index]);
    }
  }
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
  if (trial.keep != nullptr) trial.keep->assign(order_.size(), {});
  for (auto next = order_.begin(); next != order_.end(); ++next) {
    verdict.coverage.samples = next - order_.begin() + 1;
    job_.options.progress(fmt::format("{}: sample {} of {}", trial.label, verdict.coverage.samples, order_.size()));
    Sample sample{job_.samples[*next].name, {}};
    for (const size_t source : sources) sample.inputs.push_back(job_.samples[*next].inputs[source]);
    const std::vector<Tensor> results = run_sample(runner, sample);
    for (size_t index = 0; index < places.size(); ++index) {
      verdict.outputs[index].add(sample.name, results[places[index]], outputs_[*next][index]);
      if (trial.keep != nullptr) (*trial.keep)[*next].push_back(results[places[index]]);
    }
    const bool large = verdict.spread() >= trial.give_up_above_spread || std::isinf(verdict.excess());
    if (verdict.excess() > trial.give_up_above && large) {
      std::rotate(order_.begin(), next, next + 1);
      break;
    }
  }
  return verdict;
}

}  // namespace halfwise
