#include "measure/output_importance.h"

#include <cmath>

namespace halfwise {
namespace {

double limit_at(const Session& session, size_t sample, size_t output, size_t at, double reference) {
  const Dims& shape = session.reference()[sample][output].shape();
  return std::max(1e-12, session.judge().tolerance(output).limit_at(shape, static_cast<int64_t>(at), reference));
}

}  // namespace

OutputImportance::OutputImportance(const Session& session, const Outputs& outputs)
    : session_(session), weights_(outputs.size()), peaks_(outputs.size()) {
  std::vector<std::vector<double>> errors_over_limit;
  double worst = 0;
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    for (size_t output = 0; output < outputs[sample].size(); ++output) {
      const std::vector<double> wanted = session.reference()[sample][output].to_doubles();
      std::vector<double>& errors = errors_over_limit.emplace_back(outputs[sample][output].to_doubles());
      for (size_t at = 0; at < errors.size(); ++at) {
        errors[at] = errors[at] == wanted[at]
                         ? 0
                         : std::abs(errors[at] - wanted[at]) / limit_at(session, sample, output, at, wanted[at]);
        worst = std::max(worst, errors[at]);
      }
    }
  }
  auto errors = errors_over_limit.begin();
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    for (size_t output = 0; output < outputs[sample].size(); ++output) {
      std::vector<float>& weights = weights_[sample].emplace_back();
      for (const double error : *errors++) {
        const double ratio = error / worst;
        peaks_[sample] = std::max<double>(peaks_[sample], weights.emplace_back(ratio * ratio * ratio * ratio));
      }
    }
  }
}

int OutputImportance::runs_of(size_t sample, size_t runs) const {
  if (weights_.empty()) {
    // One that was only made larger repeats another, at several times the cost.
    const auto bytes = [](const Sample& each) { return size_in_bytes(each.inputs); };
    const Session given = session_.given();
    if (bytes(session_.samples()[sample]) > bytes(*std::ranges::max_element(given.samples(), {}, bytes))) return 0;
    // A backward pass keeps many times a long cache, and learns little that a short one does not show.
    constexpr size_t kLongCache = size_t{8} << 20;
    size_t state = 0;
    for (const StatePair& pair : session_.feedback().pairs)
      state += session_.samples()[sample].inputs[pair.input].byte_size();
    if (state > kLongCache && state > 4 * bytes(*std::ranges::min_element(given.samples(), {}, bytes))) return 0;
    // A step of a derived stream is much like its neighbours.
    constexpr size_t kStepsApart = 40;
    if (sample >= given.samples().size() && session_.samples()[sample].continues && sample % kStepsApart != 0) return 0;
    return static_cast<int>(std::max<size_t>(runs / session_.samples().size(), 1));
  }
  constexpr double kNotable = 0.1;
  size_t rank = 0;
  size_t notable = 0;
  for (size_t other = 0; other < peaks_.size(); ++other) {
    notable += peaks_[other] >= kNotable ? 1 : 0;
    rank += peaks_[other] > peaks_[sample] || (peaks_[other] == peaks_[sample] && other < sample) ? 1 : 0;
  }
  return rank < notable ? static_cast<int>((runs + notable - 1 - rank) / notable) : 0;
}

Tensor OutputImportance::probe(size_t sample, size_t output, int runs, std::mt19937_64& random) const {
  const Tensor& reference = session_.reference()[sample][output];
  const Judge& judge = session_.judge();
  if (auto own = judge.probe(sample, output, 1 / std::sqrt(runs), random)) return std::move(*own);
  // What a cache does to later tokens, the logits of a step of several have shown.
  const bool has_logits = std::ranges::any_of(sequence(0, std::ssize(session_.reference()[sample])),
                                              [&](size_t each) { return judge.takes_logits(each); });
  if (has_logits && !judge.tolerance(output).binding && session_.feedback().has_output(output))
    return Tensor::zeros(DType::kF32, reference.shape());
  const std::vector<double> values = reference.to_doubles();
  Tensor result(DType::kF32, reference.shape());
  for (size_t at = 0; at < values.size(); ++at) {
    const double weight = weights_.empty() ? 1.0 : weights_[sample][output][at];
    const double size = std::sqrt(weight / runs) / limit_at(session_, sample, output, at, values[at]);
    result.elements<float>()[at] = static_cast<float>((random() & 1U) != 0 ? size : -size);
  }
  return result;
}

}  // namespace halfwise
