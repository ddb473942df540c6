#include "search/fitted_rounding.h"

#include <cmath>
#include <numeric>

#include "measure/readback.h"
#include "program/arithmetic.h"
#include "program/matmul_conv.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// Inputs are taken in blocks of this many, which bounds the memory and the time of a wide layer.
constexpr int64_t kBlock = 384;
constexpr int64_t kMostRows = 4096;  // of one sample

/// A product, seen as groups of filters that each read the same `depth` inputs.
struct FittedLayer {
  const Node* node;
  Tensor weights;
  Tensor bias;  // a Conv's, which is a weight whose input is 1
  bool filters_first = true;
  int64_t groups = 1;
  int64_t filters = 0;
  int64_t depth = 0;
  /// For the fitted samples and the others, by block: [groups, size + 1, size + 1], with the constant input last.
  std::array<std::vector<std::vector<float>>, 2> moments = {};

  [[nodiscard]] int64_t blocks() const { return (depth + kBlock - 1) / kBlock; }
  [[nodiscard]] int64_t place(int64_t filter, int64_t input) const {
    return filters_first ? filter * depth + input : input * filters + filter;
  }
};

std::vector<FittedLayer> find_layers(const Retyper& retyper) {
  const GraphIndex graph(retyper.model().graph);
  std::vector<FittedLayer> layers;
  for (const Node* node : graph.nodes()) {
    const auto own = [&](size_t index) {
      const Weight* weight = index < node->inputs.size() ? graph.weight(node->inputs[index]) : nullptr;
      return weight != nullptr && graph.reads(weight->name).size() == 1 ? weight->tensor : Tensor();
    };
    if (!node->is_any({"Conv", "MatMul", "Gemm"}) || !retyper.narrowings().contains(node->id()) ||
        retyper.is_exact_weight(*node, 1))
      continue;
    FittedLayer layer{node, own(1), node->is("Conv") ? own(2) : Tensor(),
                      node->is("Conv") || node->get<int64_t>("transB", 0) != 0, node->get<int64_t>("group", 1)};
    const Dims& shape = layer.weights.shape();
    if (layer.weights.size() == 0 || (!node->is("Conv") && shape.size() != 2)) continue;
    layer.filters = shape[layer.filters_first ? 0 : 1];
    layer.depth = layer.weights.size() / layer.filters;
    layers.push_back(std::move(layer));
  }
  return layers;
}

/// What the layer's filters meet, as [groups, rows, depth]. Nothing if the node has no product of its own.
Value rows_of(const FittedLayer& layer, const Visit& visit) {
  Builder& builder = visit.inputs[0].builder();
  const auto thinned = [](Value x, int64_t axis, int64_t most) {
    const int64_t step = (x.size(axis) + most - 1) / most;
    return slice(x, axis, 0, (x.size(axis) + step - 1) / step, step);
  };
  if (visit.inputs[0].size() == 0) return {};
  if (!layer.node->is("Conv")) {
    const Value x = layer.node->get<int64_t>("transA", 0) != 0 ? matrix_transpose(visit.inputs[0]) : visit.inputs[0];
    return thinned(reshape(x, {1, x.size() / layer.depth, layer.depth}), 1, kMostRows);
  }
  for (ValueId id = visit.begin; id < visit.end; ++id) {
    const auto* conv = builder[id].as<prim::Conv>();
    if (conv == nullptr) continue;
    const Value x(&builder, builder[id].args[0]);
    const Dims& shape = builder[builder[id].args[1]].shape;
    Value seen = patches(x, {shape.begin() + 2, shape.end()}, conv->geometry, filled(builder, 0, DType::kF32));
    const int64_t spatial = x.rank() - 2;
    const int64_t side =
        std::llround(std::pow(kMostRows, 1.0 / static_cast<double>(x.size(2) == 1 ? spatial - 1 : spatial)));
    for (int64_t axis = 2; axis < x.rank(); ++axis) seen = thinned(seen, axis, side);
    const int64_t places = element_count(seen.shape(), 2, x.rank());
    seen = reshape(seen, {x.size(0), layer.groups, shape[1], places, layer.depth / shape[1]});
    return reshape(transpose(seen, {1, 0, 3, 2, 4}), {layer.groups, x.size(0) * places, layer.depth});
  }
  return {};
}

void measure_moments(const Session& session, const Retyper& retyper, std::vector<FittedLayer>& layers) {
  size_t sample = 0;
  InstrumentedRunner runner(retyper.model(), session.devices(), [&](Lowering& lowering, Readback& readback) {
    lowering.lower_model();
    for (const Visit& visit : lowering.visits()) {
      const auto layer =
          std::ranges::find(layers, visit.node->id(), [](const FittedLayer& each) { return each.node->id(); });
      const Value rows = layer == layers.end() ? Value() : rows_of(*layer, visit);
      for (int64_t block = 0; rows && block < layer->blocks(); ++block) {
        const Value part = pad(slice(rows, 2, block * kBlock, std::min(kBlock, layer->depth - block * kBlock)), 2, 0, 1,
                               filled(lowering.builder(), 1, DType::kF32));
        readback.show(matmul(matrix_transpose(part), part), [&sample, layer, block](const Tensor& moments) {
          layer->moments[sample % 2].resize(layer->blocks());
          std::vector<float>& total = layer->moments[sample % 2][block];
          total.resize(moments.size());
          std::ranges::transform(total, moments.elements<float>(), total.begin(), std::plus{});
        });
      }
    }
    return std::vector<Value>();
  });
  for (; sample < session.samples().size(); ++sample) {
    session.monitor.step(
        fmt::format("measuring the layers' inputs: sample {} of {}", sample + 1, session.samples().size()));
    runner.run(session.samples()[sample]);
  }
}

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

/// Moves the first `free` of `errors`, each from one value of the format to another.
void descend(const float* moments, const std::vector<float>& exact, size_t free, const Format& format,
             std::vector<float>& errors) {
  constexpr int kSweeps = 8;
  // Draws the errors towards 0, against directions that these samples happen not to have.
  constexpr float kDamping = 0.01F;
  const size_t size = errors.size();
  double trace = 0;
  for (size_t at = 0; at + 1 < size; ++at) trace += moments[at * size + at];
  const auto damping = static_cast<float>(kDamping * trace / static_cast<double>(size));
  std::vector<float> slopes = product_of(moments, errors);
  bool moved = damping > 0;
  for (int sweep = 0; sweep < kSweeps && std::exchange(moved, false); ++sweep) {
    for (size_t at = 0; at < free; ++at) {
      const float pull = at + 1 < size ? damping : 0;
      const float ideal = errors[at] - (slopes[at] + pull * errors[at]) / (moments[at * size + at] + pull);
      const float step = round_to(format, exact[at] + ideal) - exact[at] - errors[at];
      if (step == 0 || !std::isfinite(step) || (exact[at] == 0 && at + 1 < size)) continue;  // pruned weights stay 0
      errors[at] += step;
      for (size_t other = 0; other < size; ++other) slopes[other] += moments[at * size + other] * step;
      moved = true;
    }
  }
}

/// False if the layer is no better for it on the held-out samples.
bool fit_layer(const FittedLayer& layer, DType half, Retyper::Roundings& roundings) {
  if (layer.moments[0].empty() || layer.moments[1].empty()) return false;
  const Format& format = format_of(half);
  const Tensor weights(DType::kF32, layer.weights.shape());
  const Tensor bias(DType::kF32, {layer.filters});
  const bool has_bias = layer.bias.size() > 0;
  std::vector<double> gains(layer.filters);
#pragma omp parallel for schedule(dynamic)
  for (int64_t filter = 0; filter < layer.filters; ++filter) {
    for (int64_t block = 0; block < layer.blocks(); ++block) {
      const int64_t size = std::min(kBlock, layer.depth - block * kBlock);
      const bool with_bias = has_bias && block + 1 == layer.blocks();
      std::vector<float> exact(size + 1, with_bias ? layer.bias.elements<float>()[filter] : 0);
      for (int64_t at = 0; at < size; ++at)
        exact[at] = layer.weights.elements<float>()[layer.place(filter, block * kBlock + at)];
      std::vector<float> errors;
      errors.reserve(exact.size());
      for (const float value : exact) errors.push_back(round_to(format, value) - value);
      const int64_t offset = filter / (layer.filters / layer.groups) * (size + 1) * (size + 1);
      const float* held_out = layer.moments[1][block].data() + offset;
      gains[filter] += squared_error(held_out, errors);
      descend(layer.moments[0][block].data() + offset, exact, size + (with_bias ? 1 : 0), format, errors);
      gains[filter] -= squared_error(held_out, errors);
      for (int64_t at = 0; at < size; ++at)
        weights.elements<float>()[layer.place(filter, block * kBlock + at)] = exact[at] + errors[at];
      bias.elements<float>()[filter] = exact[size] + errors[size];
    }
  }
  if (!(std::accumulate(gains.begin(), gains.end(), 0.0) > 0)) return false;
  roundings[layer.weights.bytes()] = weights.converted(half);
  if (has_bias) roundings[layer.bias.bytes()] = bias.converted(half);
  return true;
}

/// The FP32 model, with the values that the layers' weights have in 16 bits.
Model with_rounded_weights(Retyper& retyper, const std::vector<FittedLayer>& layers) {
  Plan plan;
  for (const FittedLayer& layer : layers) plan[layer.node->id()] = Width::kHalf;
  return retyper.with_weights_of(plan);
}

}  // namespace

FittedRounding fit_rounding(Session& session, Retyper& retyper) {
  if (session.samples().size() < 2)
    throw InputError("--round-weights checks its result on samples that it was not fitted to; give at least two");
  std::vector<FittedLayer> layers = find_layers(retyper);
  measure_moments(session, retyper, layers);
  FittedRounding result{.eligible = layers.size()};
  Retyper::Roundings roundings;
  session.monitor.step("rounding the weights");
  std::erase_if(layers,
                [&](const FittedLayer& layer) { return !fit_layer(layer, retyper.half_of(*layer.node), roundings); });
  if (layers.empty()) return result;

  std::vector<size_t> odd;
  for (size_t sample = 1; sample < session.samples().size(); sample += 2) odd.push_back(sample);
  Session held_out = session.subset(odd);
  const auto error = [&] {
    return held_out.evaluate(with_rounded_weights(retyper, layers), Numerics(), {"testing the rounded weights"})
        .error_norm();
  };
  const double nearest = error();
  retyper.set_roundings(roundings);
  result.error_left = error() / nearest;
  result.layers = result.error_left < 1 ? layers.size() : 0;
  if (result.layers == 0) retyper.set_roundings({});
  return result;
}

}  // namespace halfwise
