#include "rewrite/quantize/qdq_pairs.h"

#include <cmath>

#include "graph/index.h"
#include "ops/types.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

/// Which of the pair's scales an element of a weight has.
class ScalePlaces {
 public:
  ScalePlaces(const QdqPair& pair, const Dims& shape)
      : count_(std::ssize(pair.scales)),
        run_(count_ == 1 || shape.size() == 1
                 ? 1
                 : element_count(shape, normalize_axis(pair.axis, rank_of(shape)) + 1, rank_of(shape))) {}

  size_t operator()(int64_t at) const { return at / run_ % count_; }

 private:
  int64_t count_;
  int64_t run_;
};

double through_codes(const QdqPair& pair, size_t place, double value, std::pair<double, double> ends) {
  const double steps = value / pair.scales[place];
  if (is_float(pair.type))
    return decode_low_bit(pair.type,
                          encode_low_bit(pair.type, static_cast<float>(std::clamp(steps, ends.first, ends.second)))) *
           pair.scales[place];
  return (std::clamp(std::nearbyint(steps) + pair.zeros[place], ends.first, ends.second) - pair.zeros[place]) *
         pair.scales[place];
}

Tensor values_of_codes(const QdqPair& pair, const Tensor& codes) {
  const ScalePlaces place(pair, codes.shape());
  std::vector<double> values = codes.to_doubles();
  for (int64_t at = 0; at < codes.size(); ++at)
    values[at] = (values[at] - pair.zeros[place(at)]) * pair.scales[place(at)];
  return Tensor::of_doubles(values, codes.shape()).converted(DType::kF32);
}

/// Quantizers rename weights, each in its own way. The original is the nearest of those that give the same codes.
const Weight* find_original(const QdqPair& pair, const Graph& original) {
  constexpr int64_t kMostTried = 1024;
  const ScalePlaces place(pair, pair.stored.shape());
  const auto ends = range_of(pair.type);
  const Weight* best = nullptr;
  double least = INFINITY;
  for (const Weight& weight : original.weights) {
    if (weight.tensor.dtype() != DType::kF32 || weight.tensor.shape() != pair.stored.shape()) continue;
    double distance = 0;
    int64_t balance = 0;  // one miss outweighs nine hits
    for (int64_t at = 0; at < weight.tensor.size(); at += (weight.tensor.size() / kMostTried) | 1) {
      const double value = weight.tensor.elements<float>()[at];
      const double stored = pair.stored.elements<float>()[at];
      const double slack = 1.01 * pair.scales[place(at)] + 2e-3 * std::abs(stored);
      const bool wrapped = pair.type == DType::kI32 && std::abs(value / pair.scales[place(at)]) > ends.second;
      balance += wrapped || std::abs(through_codes(pair, place(at), value, ends) - stored) <= slack ? 1 : -9;
      distance += std::abs(value - stored) / (std::abs(value) + std::abs(stored) + slack);
    }
    if (pair.source.starts_with(weight.name)) distance /= 16;
    if (balance >= 0 && distance < least) std::tie(best, least) = std::pair(&weight, distance);
  }
  return best;
}

void find_dropped_bounds(QdqPair& pair, const GraphIndex& graph, const GraphIndex* original) {
  if (original == nullptr) {
    if (!is_float(pair.type) && pair.zeros == std::vector{range_of(pair.type).first}) pair.lowest = 0;
    return;
  }
  const Node* was = original->writer(original->writer(pair.source) != nullptr ? pair.source : pair.id);
  const Node* is = graph.writer(pair.source);
  if (was == nullptr || is == nullptr || is->op == was->op) return;
  if (was->is("Relu")) pair.lowest = 0;
  if (!was->is("Clip")) return;
  const auto bound = [&](const char* attribute, size_t input, double none) -> double {
    const Weight* weight = input < was->inputs.size() ? original->weight(was->inputs[input]) : nullptr;
    return weight != nullptr && weight->tensor.size() == 1 ? weight->tensor.to_doubles()[0]
                                                           : was->get(attribute, static_cast<float>(none));
  };
  pair.lowest = bound("min", 1, pair.lowest);
  pair.highest = bound("max", 2, pair.highest);
}

/// Without what is known of its weights.
std::optional<QdqPair> pair_at(const Node& node, const GraphIndex& graph, const Types& types) {
  if (!node.is_any({"DequantizeLinear", "Cast"})) return std::nullopt;
  const Node* maker = graph.writer(node.inputs[0]);
  QdqPair pair{node.id(), maker != nullptr ? maker->id() : node.id(), node.inputs[0], types.at(node.inputs[0]),
               types.at(node.id())};
  if (maker != nullptr) {
    if (!maker->is(node.is("Cast") ? "Cast" : "QuantizeLinear") || widened(types.at(maker->inputs[0])) != DType::kF32)
      return std::nullopt;
    pair.source = maker->inputs[0];
    pair.saturates = !is_float(pair.type) || maker->get<int64_t>("saturate", 1) != 0;
  }
  if (widened(pair.result) != DType::kF32 || pair.type == DType::kF8E8M0) return std::nullopt;
  if (node.is("Cast"))
    return maker != nullptr && is_low_bit(pair.type) && is_float(pair.type) ? std::optional(pair) : std::nullopt;
  const auto values = [&](const Node& of, size_t input, size_t count) {
    if (input >= of.inputs.size() || of.inputs[input].empty()) return std::vector<double>(count);
    const Weight* weight = graph.weight(of.inputs[input]);
    return weight != nullptr ? weight->tensor.to_doubles() : std::vector<double>();
  };
  pair.scales = values(node, 1, 0);
  pair.zeros = values(node, 2, pair.scales.size());
  pair.axis = node.get<int64_t>("axis", 1);
  const bool undoes = maker == nullptr
                          ? graph.weight(pair.source) != nullptr
                          : values(*maker, 1, 0) == pair.scales && values(*maker, 2, pair.scales.size()) == pair.zeros;
  const bool is_simple =
      !pair.scales.empty() && pair.zeros.size() == pair.scales.size() && node.get<int64_t>("block_size", 0) == 0;
  return undoes && is_simple ? std::optional(pair) : std::nullopt;
}

std::vector<QdqPair> bare_pairs(const Model& model, const GraphIndex& graph) {
  const Types types = infer_types(model);
  std::vector<QdqPair> pairs;
  for (const Node& node : model.graph.nodes) {
    if (std::optional<QdqPair> pair = pair_at(node, graph, types)) pairs.push_back(std::move(*pair));
  }
  return pairs;
}

}  // namespace

Tensor through_pair(const QdqPair& pair, const Tensor& weight) {
  const ScalePlaces place(pair, weight.shape());
  const auto ends = range_of(pair.type);
  Tensor result(DType::kF32, weight.shape());
  for (int64_t at = 0; at < weight.size(); ++at)
    result.elements<float>()[at] =
        static_cast<float>(through_codes(pair, place(at), weight.elements<float>()[at], ends));
  return result;
}

bool has_qdq_pairs(const Model& model) { return !bare_pairs(model, GraphIndex(model.graph)).empty(); }

std::vector<QdqPair> find_qdq_pairs(const Model& model, const Model* original) {
  const GraphIndex graph(model.graph);
  std::optional<GraphIndex> before;
  if (original != nullptr) before.emplace(original->graph);
  std::vector<QdqPair> pairs = bare_pairs(model, graph);
  for (QdqPair& pair : pairs) {
    const Weight* weight = graph.weight(pair.source);
    if (weight == nullptr) {
      find_dropped_bounds(pair, graph, before ? &*before : nullptr);
      continue;
    }
    const bool holds_codes = pair.maker == pair.id;
    pair.exact = holds_codes ? values_of_codes(pair, weight->tensor) : weight->tensor.converted(DType::kF32);
    pair.stored = holds_codes ? pair.exact : through_pair(pair, pair.exact);
    if (const Weight* found = original != nullptr ? find_original(pair, original->graph) : nullptr) {
      pair.exact = found->tensor;
      pair.source = found->name;
    }
  }
  return pairs;
}

Model without_qdq_pairs(Model model, const std::vector<QdqPair>& pairs) {
  const Types types = infer_types(model);
  NameSource names(model.graph);
  std::unordered_map<std::string, const QdqPair*> by_id;
  for (const QdqPair& pair : pairs) by_id[pair.id] = &pair;
  Graph& graph = model.graph;
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto found = by_id.find(node.id());
    if (found == by_id.end()) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const QdqPair& pair = *found->second;
    if (pair.is_weight()) {
      graph.weights.push_back({pair.id, pair.exact.converted(pair.result)});
      continue;
    }
    std::string tensor = pair.source;
    const DType type = types.at(tensor);
    for (const auto& [op, bound] : {std::pair("Max", pair.lowest), {"Min", pair.highest}}) {
      if (std::isinf(bound)) continue;
      graph.weights.push_back({names.fresh(pair.id + "_bound"), Tensor::scalar(bound, type)});
      graph.nodes.push_back(bound == 0 && std::isinf(pair.highest) ? Node{"Relu", {tensor}, {}}
                                                                   : Node{op, {tensor, graph.weights.back().name}, {}});
      tensor = graph.nodes.back().outputs.emplace_back(names.fresh(pair.id + "_bounded"));
    }
    graph.nodes.push_back({type == pair.result ? "Identity" : "Cast", {tensor}, {pair.id}, {}, node.name});
    if (type != pair.result) graph.nodes.back().attributes["to"] = static_cast<int64_t>(pair.result);
  }
  remove_unused(graph);
  return model;
}

}  // namespace halfwise
