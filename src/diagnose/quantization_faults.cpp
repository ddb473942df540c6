#include "diagnose/quantization_faults.h"

#include "base/text.h"
#include "diagnose/evidence.h"
#include "measure/perturbation.h"
#include "measure/ranges.h"
#include "program/movement.h"
#include "rewrite/widen.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

/// What has been measured of one pair.
struct Harm {
  const QdqPair* pair;
  double rounding = 0;
  double clipping = 0;
  double by_channel = 0;  // the sensitivity that a weight would have with a scale for each channel
  Histogram values = {};
  std::vector<std::pair<std::string, double>> parts = {};  // of the Concat that makes it, and their magnitudes

  [[nodiscard]] double sensitivity() const { return rounding + clipping; }
  /// The gap between its smallest codes.
  [[nodiscard]] double step() const {
    return std::ranges::max(pair->scales) * (is_float(pair->type) ? decode_low_bit(pair->type, 1) : 1);
  }
  [[nodiscard]] double reach() const {
    const auto [low, high] = range_of(pair->type);
    return std::max(high - pair->zeros[0], pair->zeros[0] - low) * std::ranges::max(pair->scales);
  }
  [[nodiscard]] const auto& smallest_part() const {
    return *std::ranges::min_element(parts, {}, &std::pair<std::string, double>::second);
  }
  [[nodiscard]] bool wipes_out_part() const { return parts.size() > 1 && smallest_part().second < 4 * step(); }
  [[nodiscard]] bool overflows() const { return !pair->saturates && values.largest() > reach(); }
};

Value spread_along(const std::vector<double>& values, int64_t axis, Value x) {
  const Value vector = x.builder().constant(Tensor::of_doubles(values, {std::ssize(values)}).converted(DType::kF32));
  return values.size() == 1 || x.rank() == 1 ? reshape(vector, values.size() == 1 ? Dims{} : vector.shape())
                                             : along(vector, normalize_axis(axis, x.rank()), x.rank());
}

/// The weight of `reader`, quantized with a symmetric scale for each channel of the result. Nothing if it has those.
std::optional<Tensor> with_channel_scales(const QdqPair& pair, const GraphIndex::Read& read) {
  const std::optional<Filters> filters =
      read.index == 1 && is_matmul_or_conv(*read.node) ? Filters::of(*read.node, pair.exact) : std::nullopt;
  if (!filters || pair.scales.size() > 1 || pair.exact.shape()[filters->weight_axis()] != filters->channels())
    return std::nullopt;
  const auto [low, high] = range_of(pair.type);
  ChannelStatistics channels;
  channels.add(pair.exact, filters->weight_axis());
  QdqPair finer = pair;
  finer.axis = filters->weight_axis();
  finer.scales.clear();
  for (const double largest : channels.largest)
    finer.scales.push_back(largest > 0 ? largest / std::floor((high - low) / 2) : 1);
  finer.zeros.assign(finer.scales.size(), std::ceil((high + low) / 2));
  return through_pair(finer, pair.exact);
}

void measure_harm(const Session& session, const Model& stripped, std::vector<Harm>& harms) {
  constexpr size_t kRuns = 6;
  const GraphIndex graph(stripped.graph);
  std::vector<Perturbation> perturbations;
  std::vector<double*> totals;
  const auto add = [&](double& total, Perturbation perturbation) {
    totals.push_back(&total);
    perturbations.push_back(std::move(perturbation));
  };
  const auto constant = [](const Tensor& weight) {
    return [weight](Value old) { return old.builder().constant(weight); };
  };
  for (Harm& harm : harms) {
    const QdqPair& pair = *harm.pair;
    if (pair.is_weight()) {
      for (const GraphIndex::Read& read : graph.reads(pair.id)) {
        add(harm.rounding, {read.node->id(), read.index, constant(pair.stored)});
        if (const std::optional<Tensor> finer = with_channel_scales(pair, read))
          add(harm.by_channel, {read.node->id(), read.index, constant(*finer)});
      }
      continue;
    }
    const auto through = [&pair](Value x, bool clips) {
      return through_codes(x, pair.type, spread_along(pair.scales, pair.axis, x),
                           spread_along(pair.zeros, pair.axis, x), clips);
    };
    add(harm.rounding, {pair.id, 0, [through](Value x) { return through(x, false); }});
    add(harm.clipping, {pair.id, 0, [through](Value x) { return x + (through(x, true) - through(x, false)); }});
  }
  measure_perturbations(session, stripped, perturbations, OutputImportance(session), kRuns);
  for (size_t index = 0; index < perturbations.size(); ++index)
    *totals[index] += std::fmax(perturbations[index].sensitivity, 0);
}

/// The Concat whose values `tensor` has, if any.
const Node* concat_behind(const GraphIndex& graph, const std::string& tensor) {
  const Node* writer = graph.writer(tensor);
  if (writer != nullptr && writer->is_any({"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}))
    return concat_behind(graph, writer->inputs[0]);
  return writer != nullptr && writer->is("Concat") ? writer : nullptr;
}

void measure_ranges(const Session& session, const Model& stripped, std::vector<Harm>& harms) {
  const GraphIndex graph(stripped.graph);
  std::vector<std::string> tensors;
  for (const Harm& harm : harms) {
    if (harm.pair->is_weight()) continue;
    tensors.push_back(harm.pair->id);
    if (const Node* concat = concat_behind(graph, harm.pair->id))
      std::ranges::copy(concat->inputs, std::back_inserter(tensors));
  }
  std::vector<Histogram> histograms(tensors.size());
  watch_tensors(session, stripped, tensors,
                [&](size_t index, const Tensor& values) { histograms[index].add(values.elements<float>()); });
  auto next = histograms.begin();
  for (Harm& harm : harms) {
    if (harm.pair->is_weight()) continue;
    harm.values = std::move(*next++);
    const Node* concat = concat_behind(graph, harm.pair->id);
    for (const std::string& part : concat != nullptr ? concat->inputs : std::vector<std::string>()) {
      if (const double largest = (next++)->largest(); largest > 0) harm.parts.emplace_back(part, largest);
    }
  }
}

std::pair<Kind, std::string> judge_weight(const Harm& harm) {
  const QdqPair& pair = *harm.pair;
  Histogram exact;
  exact.add(pair.exact.elements<float>());
  Histogram stored;
  stored.add(pair.stored.elements<float>());
  if (pair.type == DType::kI32 && exact.largest() > std::ranges::min(pair.scales) * range_of(pair.type).second) {
    return {Kind::kQuantWeightScale,
            fmt::format("this bias reaches {}, and with the scale {} that does not fit 32 bits",
                        number(exact.largest()), number(std::ranges::min(pair.scales)))};
  }
  if (harm.by_channel > 0 && harm.by_channel < harm.sensitivity() / 4) {
    return {Kind::kQuantWeightScale,
            fmt::format("all channels of this weight share a step of {}; a scale for each would leave {} of its error",
                        number(harm.step()), percent(std::sqrt(harm.by_channel / harm.sensitivity())))};
  }
  if (exact.largest() > 1.5 * stored.largest())
    return {Kind::kQuantWeightScale, fmt::format("this weight reaches {}, and its codes only {}",
                                                 number(exact.largest()), number(stored.largest()))};
  return {Kind::kRounding, fmt::format("this weight is rounded to {}", name_of(pair.type))};
}

std::pair<Kind, std::string> judge_activation(const Harm& harm) {
  constexpr double kUneven = 8;
  const std::string largest = number(harm.values.largest());
  if (harm.overflows()) {
    return {Kind::kQuantSaturation, fmt::format("values reach {}, the codes end at {}, and the node does not saturate",
                                                largest, number(harm.reach()))};
  }
  if (harm.clipping > harm.rounding) {
    return {Kind::kQuantRange, fmt::format("it clips: values reach {}, and the codes end at {}; clipping is {} of its "
                                           "squared error and rounding the rest",
                                           largest, number(harm.reach()), percent(harm.clipping / harm.sensitivity()))};
  }
  if (harm.parts.size() > 1 && harm.smallest_part().second * kUneven < harm.values.largest()) {
    return {Kind::kQuantSharedScale,
            fmt::format("a Concat joins values up to {} with '{}', which stays within {}, and their one step is {}",
                        largest, harm.smallest_part().first, number(harm.smallest_part().second), number(harm.step()))};
  }
  const double most = harm.values.quantile(0.9);
  const std::string clipping = percent(harm.sensitivity() > 0 ? harm.clipping / harm.sensitivity() : 0);
  if (most < 4 * harm.step()) {
    return {Kind::kQuantRange, fmt::format("it rounds too coarsely: the step is {}, while 90% of the values are within "
                                           "{} and the largest is {}; clipping is {} of its squared error",
                                           number(harm.step()), number(most), largest, clipping)};
  }
  return {Kind::kRounding, fmt::format("values up to {} are rounded to {}; clipping is {} of its squared error",
                                       largest, name_of(harm.pair->type), clipping)};
}

/// The tensor of `original` that a pair of its plain quantization reads.
std::string source_in(const GraphIndex& original, const GraphIndex& quantized, std::string tensor) {
  while (original.writer(tensor) == nullptr && quantized.writer(tensor) != nullptr)
    tensor = quantized.writer(tensor)->inputs[0];
  return tensor;
}

}  // namespace

Diagnosis diagnose_quantization(Session& session, const Model& quantized, const std::vector<QdqPair>& pairs,
                                const Verdict& verdict, bool is_plain) {
  const Model stripped = widen(without_qdq_pairs(quantized, pairs));
  std::vector<Harm> harms;
  harms.reserve(pairs.size());
  for (const QdqPair& pair : pairs) harms.push_back({&pair});
  measure_ranges(session, stripped, harms);
  measure_harm(session, stripped, harms);
  std::ranges::stable_sort(harms, std::greater{},
                           [](const Harm& harm) { return std::pair(harm.overflows(), harm.sensitivity()); });
  std::vector<double> rest(harms.size() + 1);  // the sensitivity of all from each on
  for (size_t index = harms.size(); index-- > 0;) rest[index] = rest[index + 1] + harms[index].sensitivity();

  // Takes out the most sensitive until the others are predicted to pass, and more for as long as they do not.
  Diagnosis diagnosis;
  size_t guilty = 0;
  for (Verdict current = verdict; !current.passed() && guilty < harms.size();) {
    const double affordable = rest[guilty] * std::pow(kAim / current.error_over_limit(), 2);
    const bool overflow_first = harms[guilty].overflows();
    ++guilty;
    while (guilty < harms.size() &&
           (overflow_first ? harms[guilty].overflows() : rest[guilty] > affordable || rest[guilty] == 0))
      ++guilty;
    std::vector<QdqPair> removed;
    for (size_t index = 0; index < guilty; ++index) removed.push_back(*harms[index].pair);
    current = session.evaluate(without_qdq_pairs(quantized, removed), verdict.coverage.executor.numerics,
                               {"testing the causes"});
    diagnosis.confirmation = {current.error_over_limit()};
    if (std::isfinite(verdict.error_over_limit()))
      diagnosis.confirmation = {current.error_over_limit(), std::sqrt(rest[guilty] / rest[0]),
                                current.error_norm() / verdict.error_norm()};
    if (guilty == harms.size() && !current.passed() && current.error_over_limit() > verdict.error_over_limit() / 2)
      return {};
  }

  const GraphIndex graph(quantized.graph);
  const GraphIndex original(session.fp32_model().graph);
  for (size_t index = 0; index < harms.size(); ++index) {
    const Harm& harm = harms[index];
    const auto [kind, evidence] = harm.pair->is_weight() ? judge_weight(harm) : judge_activation(harm);
    // A metric over a whole output can miss that a part of it is gone.
    if (index < guilty ? harm.sensitivity() == 0 && !harm.overflows() && rest[0] > 0
                       : kind != Kind::kQuantSharedScale || !harm.wipes_out_part())
      continue;
    Cause cause = is_plain ? cause_at(original, kind, source_in(original, graph, harm.pair->source))
                           : cause_at(graph, kind, harm.pair->maker);
    cause.evidence = evidence;
    if (!harm.overflows() && rest[0] > 0) {
      cause.share = harm.sensitivity() / rest[0];
      cause.evidence += fmt::format("; it makes {} of the error", percent(cause.share));
    }
    const auto same =
        std::ranges::find(diagnosis.findings, kind, [](const Finding& finding) { return finding[0].kind; });
    Finding& finding = same != diagnosis.findings.end() ? *same : diagnosis.findings.emplace_back();
    if (std::ranges::count(finding, cause.tensor, &Cause::tensor) == 0) finding.push_back(std::move(cause));
  }
  return diagnosis;
}

}  // namespace halfwise
