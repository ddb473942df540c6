#include "small_network.h"

#include <random>

namespace halfwise {

Tensor normal_tensor(const Dims& shape, float deviation, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Tensor tensor(DType::kF32, shape);
  for (float& value : tensor.elements<float>()) value = normal(random);
  return tensor;
}

Model small_network(const std::vector<Node>& middle, std::vector<Weight> weights, int64_t width) {
  const std::vector<Axis> shape = {{std::nullopt, "rows"}, {width, ""}};
  Graph graph{"g", {{"x", DType::kF32, shape}}, {{"y", DType::kF32, shape}}, std::move(weights), {}, ""};
  const float deviation = 1 / std::sqrt(static_cast<float>(width));
  graph.weights.push_back({"w1", normal_tensor({width, width}, deviation, 1)});
  graph.weights.push_back({"w2", normal_tensor({width, width}, deviation, 2)});
  graph.nodes.push_back({"MatMul", {"x", "w1"}, {"h"}});
  graph.nodes.insert(graph.nodes.end(), middle.begin(), middle.end());
  graph.nodes.push_back({"MatMul", {"t", "w2"}, {"y"}});
  return {std::move(graph), {{"", 17}}, 8, ""};
}

Session small_session(Model model, double atol, int64_t rows) {
  std::vector<Sample> samples;
  for (unsigned seed = 10; seed < 16; ++seed)
    samples.push_back(
        {std::to_string(seed), {normal_tensor({rows, model.graph.weights.back().tensor.shape()[0]}, 1, seed)}});
  Criteria criteria;
  criteria.atol[""] = atol;
  return {std::move(model), std::move(samples), criteria, std::make_shared<const Devices>("cpu")};
}

}  // namespace halfwise
