#include "measure/input_moments.h"

#include <cmath>

#include "measure/readback.h"
#include "program/arithmetic.h"
#include "program/matmul_conv.h"
#include "program/movement.h"

namespace halfwise {
namespace {

constexpr int64_t kMostRows = 4096;  // of one sample

/// What the layer's filters meet, as [groups, rows, depth]. Nothing if the node has no product of its own.
Value rows_of(const FilterBank& layer, const Visit& visit) {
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

}  // namespace

std::optional<FilterBank> FilterBank::of(const GraphIndex& graph, const Node& node) {
  const auto own = [&](size_t index) {
    const Weight* weight = index < node.inputs.size() ? graph.weight(node.inputs[index]) : nullptr;
    return weight != nullptr && graph.reads(weight->name).size() == 1 ? weight->tensor : Tensor();
  };
  if (!node.is_any({"Conv", "MatMul", "Gemm"})) return std::nullopt;
  FilterBank layer{&node, own(1), node.is("Conv") ? own(2) : Tensor(),
                   node.is("Conv") || node.get<int64_t>("transB", 0) != 0, node.get<int64_t>("group", 1)};
  const Dims& shape = layer.weights.shape();
  if (layer.weights.size() == 0 || (!node.is("Conv") && shape.size() != 2)) return std::nullopt;
  layer.filters = shape[layer.filters_first ? 0 : 1];
  layer.depth = layer.weights.size() / layer.filters;
  return layer;
}

void measure_moments(const Session& session, const Model& model, std::vector<FilterBank>& layers) {
  size_t sample = 0;
  InstrumentedRunner runner(model, session.devices(), [&](Lowering& lowering, Readback& readback) {
    lowering.lower_model();
    for (const Visit& visit : lowering.visits()) {
      const auto layer =
          std::ranges::find(layers, visit.node->id(), [](const FilterBank& each) { return each.node->id(); });
      const Value rows = layer == layers.end() ? Value() : rows_of(*layer, visit);
      for (int64_t block = 0; rows && block < layer->blocks(); ++block) {
        const Value part = pad(slice(rows, 2, block * FilterBank::kBlock, layer->size_of(block)), 2, 0, 1,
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

}  // namespace halfwise
