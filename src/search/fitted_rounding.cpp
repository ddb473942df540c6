#include "search/fitted_rounding.h"

#include <cmath>
#include <numeric>

#include "measure/input_moments.h"
#include "rewrite/quantize/qdq_pairs.h"
#include "tensor/quantization_grid.h"

namespace halfwise {
namespace {

constexpr size_t kFitted = 0;  // the parities of the samples
constexpr size_t kHeldOut = 1;

/// The value nearest to a given one that the weight in some place can take.
using Grid = std::function<float(float value, int64_t place)>;

struct Fit {
  Tensor weights;
  Tensor bias;
};

/// H d, for a square H.
std::vector<float> product_of(const float* moments, const std::vector<float>& errors) {
  std::vector<float> result(errors.size());
  for (size_t row = 0; row < errors.size(); ++row) {
    for (size_t at = 0; at < errors.size(); ++at) result[at] += moments[row * errors.size() + at] * errors[row];
  }
  return result;
}

double squared_error(const float* moments, const std::vector<float>& errors) {
  return std::inner_product(errors.begin(), errors.end(), product_of(moments, errors).begin(), 0.0);
}

/// Moves each of `errors` in turn to the one that `allowed(place, ideal)` gives. The last is the bias's.
template <class Allowed>
void descend(const float* moments, Allowed allowed, std::vector<float>& errors) {
  constexpr int kSweeps = 8;
  // Draws the errors towards 0, against directions that these samples happen not to have: the more, the fewer rows
  // there were for each input.
  constexpr double kDamping = 0.01;
  constexpr double kForFewRows = 0.2;
  const size_t size = errors.size();
  double trace = 0;
  for (size_t at = 0; at + 1 < size; ++at) trace += moments[at * size + at];
  const double rows = moments[size * size - 1];
  const auto damping = static_cast<float>(trace * (kDamping / static_cast<double>(size) + kForFewRows / rows));
  std::vector<float> slopes = product_of(moments, errors);
  bool moved = damping > 0;
  for (int sweep = 0; sweep < kSweeps && std::exchange(moved, false); ++sweep) {
    for (size_t at = 0; at < size; ++at) {
      const float pull = at + 1 < size ? damping : 0;
      const float ideal = errors[at] - (slopes[at] + pull * errors[at]) / (moments[at * size + at] + pull);
      const float step = allowed(at, ideal) - errors[at];
      if (step == 0 || !std::isfinite(step)) continue;
      errors[at] += step;
      for (size_t other = 0; other < size; ++other) slopes[other] += moments[at * size + other] * step;
      moved = true;
    }
  }
}

/// With `bias_format`, the layer's bias is fitted too. Nothing if the layer is no better for it on the held-out
/// samples.
std::optional<Fit> fit_layer(const FilterBank& layer, const Grid& nearest, const Format* bias_format) {
  if (layer.moments[kFitted].empty() || layer.moments[kHeldOut].empty()) return std::nullopt;
  const Fit fit{Tensor(DType::kF32, layer.weights.shape()), Tensor(DType::kF32, {layer.filters})};
  std::vector<double> gains(layer.filters);
#pragma omp parallel for schedule(dynamic)
  for (int64_t filter = 0; filter < layer.filters; ++filter) {
    for (int64_t block = 0; block < layer.blocks(); ++block) {
      const int64_t size = layer.size_of(block);
      const auto place = [&](int64_t at) { return layer.place(filter, block * FilterBank::kBlock + at); };
      const bool with_bias = bias_format != nullptr && layer.bias.size() > 0 && block + 1 == layer.blocks();
      std::vector<float> exact(size + 1, with_bias ? layer.bias.elements<float>()[filter] : 0);
      for (int64_t at = 0; at < size; ++at) exact[at] = layer.weights.elements<float>()[place(at)];
      const auto allowed = [&](int64_t at, float ideal) {
        if (at == size) return with_bias ? round_to(*bias_format, exact[at] + ideal) - exact[at] : 0;
        return exact[at] == 0 ? 0 : nearest(exact[at] + ideal, place(at)) - exact[at];  // pruned weights stay 0
      };
      std::vector<float> errors(size + 1);
      for (int64_t at = 0; at <= size; ++at) errors[at] = allowed(at, 0);
      gains[filter] += squared_error(layer.moments_of(kHeldOut, block, filter), errors);
      descend(layer.moments_of(kFitted, block, filter), allowed, errors);
      gains[filter] -= squared_error(layer.moments_of(kHeldOut, block, filter), errors);
      for (int64_t at = 0; at < size; ++at) fit.weights.elements<float>()[place(at)] = exact[at] + errors[at];
      fit.bias.elements<float>()[filter] = exact[size] + errors[size];
    }
  }
  return std::accumulate(gains.begin(), gains.end(), 0.0) > 0 ? std::optional(fit) : std::nullopt;
}

bool fit_half(const FilterBank& layer, DType half, Retyper::Roundings& roundings) {
  const Format& format = format_of(half);
  const auto fit = fit_layer(
      layer, [&](float value, int64_t /*place*/) { return round_to(format, value); }, &format);
  if (!fit) return false;
  roundings[layer.weights.bytes()] = fit->weights.converted(half);
  if (layer.bias.size() > 0) roundings[layer.bias.bytes()] = fit->bias.converted(half);
  return true;
}

/// Leaves the moments of the inputs about their means, for a layer whose bias makes up for the mean error.
void centre_moments(FilterBank& layer) {
  for (std::vector<std::vector<float>>& blocks : layer.moments) {
    for (int64_t block = 0; block < std::ssize(blocks); ++block) {
      const int64_t size = layer.size_of(block);
      for (std::span<float> group(blocks[block]); !group.empty(); group = group.subspan((size + 1) * (size + 1))) {
        const std::span<const float> sums = group.subspan(size * (size + 1), size + 1);
        for (int64_t row = 0; row < size; ++row) {
          for (int64_t column = 0; column < size; ++column)
            group[row * (size + 1) + column] -= sums[row] * (sums[column] / sums[size]);
        }
      }
    }
  }
}

bool fit_codes(FilterBank& layer, Quantization& quantization) {
  const Node& node = *layer.node;
  const Quantization::Site& site = quantization.sites.at(node.id());
  const std::vector<float> steps = code_steps(quantization, node, layer.weights);
  if (!site.bias_node.empty()) centre_moments(layer);
  const auto nearest = [&](float value, int64_t place) {
    return nearest_code(quantization.type, value / steps[place]) * steps[place];
  };
  const auto fit = fit_layer(layer, nearest, nullptr);
  if (fit) set_codes(quantization, node, layer.weights, fit->weights);
  return fit.has_value();
}

/// The weights are on their codes' values already, so theirs is the only error that is left.
Model without_activation_rounding(const Model& quantized) {
  return without_qdq_pairs(quantized, find_qdq_pairs(quantized, nullptr));
}

/// `swap` puts the fitted weights in the place of the nearest ones, or back. They stay if `model` measures better.
FittedRounding keep_if_better(const Session& session, FittedRounding fitted, const std::function<Model()>& model,
                              const std::function<void()>& swap) {
  if (fitted.layers == 0) return fitted;
  std::vector<size_t> odd;
  for (size_t sample = kHeldOut; sample < session.samples().size(); sample += 2) odd.push_back(sample);
  Session held_out = session.subset(odd);
  const auto error = [&] {
    return held_out.evaluate(model(), Numerics(), {"testing the rounded weights"}).error_norm();
  };
  const double nearest = error();
  swap();
  fitted.error_left = error() / nearest;
  if (fitted.error_left < 1) return fitted;
  swap();
  fitted.layers = 0;
  return fitted;
}

}  // namespace

FittedRounding fit_rounding(const Session& session, Retyper& retyper) {
  if (session.samples().size() < 2)
    throw InputError("--round-weights checks its result on samples that it was not fitted to; give at least two");
  Quantization other_codes = retyper.quantization();
  const bool has_codes = other_codes.type != DType::kUndefined;
  const GraphIndex graph(retyper.model().graph);
  std::vector<FilterBank> layers;
  for (const Node* node : graph.nodes()) {
    std::optional<FilterBank> layer = FilterBank::of(graph, *node);
    if (layer && (has_codes ? other_codes.sites.contains(node->id())
                            : retyper.narrowings().contains(node->id()) && !retyper.is_exact_weight(*node, 1)))
      layers.push_back(std::move(*layer));
  }
  measure_moments(session, retyper.model(), layers);

  session.monitor.step("rounding the weights");
  Retyper::Roundings other_halves;
  Plan plan;  // of the layers that have been fitted
  for (FilterBank& layer : layers) {
    if (has_codes ? fit_codes(layer, other_codes) : fit_half(layer, retyper.half_of(*layer.node), other_halves))
      plan[layer.node->id()] = has_codes ? Width::kQuantized : Width::kHalf;
    layer.moments = {};
  }
  const auto model = [&] {
    return has_codes ? without_activation_rounding(retyper.apply(plan)) : retyper.with_weights_of(plan);
  };
  return keep_if_better(session, {plan.size(), layers.size()}, model, [&] {
    other_codes = retyper.set_quantization(std::move(other_codes));
    other_halves = retyper.set_roundings(std::move(other_halves));
  });
}

}  // namespace halfwise
