#include "explain/focus.h"

#include <cmath>

namespace halfwise {
namespace {

double limit_at(const Tolerance& tolerance, double reference) {
  return std::max({tolerance.atol, tolerance.rtol * std::abs(reference), 1e-12});
}

}  // namespace

Focus::Focus(const Reference& reference)
    : reference_(reference), weights_(reference.job().samples.size()), totals_(weights_.size(), 0) {}

void Focus::add(const std::vector<std::vector<Tensor>>& outputs) {
  const auto for_each_square = [&](const auto& visit) {
    for (size_t sample = 0; sample < outputs.size(); ++sample) {
      weights_[sample].resize(outputs[sample].size());
      for (size_t output = 0; output < outputs[sample].size(); ++output) {
        const std::vector<double> got = outputs[sample][output].to_doubles();
        const std::vector<double> wanted = reference_.outputs(sample)[output].to_doubles();
        weights_[sample][output].resize(got.size());
        for (size_t at = 0; at < got.size(); ++at) {
          const double excess =
              got[at] == wanted[at] ? 0 : (got[at] - wanted[at]) / limit_at(reference_.tolerance(output), wanted[at]);
          visit(sample, weights_[sample][output][at], excess * excess);
        }
      }
    }
  };
  double squares = 0;
  double fourth_powers = 0;
  for_each_square([&](size_t, float, double square) {
    squares += square;
    fourth_powers += square * square;
  });
  if (fourth_powers == 0) return;
  // At this scale the weighted and the plain sums of this trial's squared errors are equal.
  for_each_square([&](size_t sample, float& weight, double square) {
    weight += static_cast<float>(square * squares / fourth_powers);
    totals_[sample] += square * square / fourth_powers;
  });
  ++trials_;
}

double Focus::share(size_t sample) const {
  return trials_ == 0 ? 1 / static_cast<double>(totals_.size()) : totals_[sample] / trials_;
}

Tensor Focus::probe(size_t sample, size_t output, int runs, std::mt19937_64& random) const {
  const Tensor& reference = reference_.outputs(sample)[output];
  const std::vector<double> values = reference.to_doubles();
  Tensor result(DType::kF32, reference.shape());
  for (size_t at = 0; at < values.size(); ++at) {
    const double weight = trials_ == 0 ? 1.0 : weights_[sample][output][at] / static_cast<double>(trials_);
    const double size = std::sqrt(weight / runs) / limit_at(reference_.tolerance(output), values[at]);
    result.elements<float>()[at] = static_cast<float>((random() & 1U) != 0 ? size : -size);
  }
  return result;
}

}  // namespace halfwise
