#include "search/latency_model.h"

#include "support.h"

namespace halfwise {
namespace {

/// A chain of nodes from the input "x" to the output of the last.
class Chain {
 public:
  explicit Chain(const Dims& shape, bool is_dynamic = false) : sample_{"", {Tensor::zeros(DType::kF32, shape)}} {
    std::vector<Axis> axes;
    axes.reserve(shape.size());
    for (const int64_t size : shape) axes.push_back({size, ""});
    if (is_dynamic) axes[0] = {std::nullopt, "batch"};
    model_.graph.inputs = {{"x", DType::kF32, axes}};
    model_.opsets = {{"", 17}};
  }

  std::string weight(Tensor tensor) {
    model_.graph.weights.push_back({"w" + std::to_string(model_.graph.weights.size()), std::move(tensor)});
    return model_.graph.weights.back().name;
  }
  std::string weight(const Dims& shape) { return weight(Tensor::zeros(DType::kF32, shape)); }

  std::string add(const std::string& op, std::vector<std::string> inputs, decltype(Node::attributes) attributes = {}) {
    std::string output = "t" + std::to_string(model_.graph.nodes.size());
    model_.graph.nodes.push_back({op, std::move(inputs), {output}, std::move(attributes), output});
    model_.graph.outputs = {{output, DType::kF32}};
    return output;
  }

  [[nodiscard]] const Node& node(size_t index) const { return model_.graph.nodes[index]; }
  [[nodiscard]] LatencyModel on(LatencyOptions options, size_t samples = 1) const {
    return {model_, measure_workload(model_, std::vector(samples, sample_), cpu_devices()), std::move(options)};
  }

 private:
  Model model_;
  Sample sample_;
};

Target onnxruntime(std::string_view gpu = "") { return {"onnxruntime", gpu}; }

// The times are from a run of ONNX Runtime 1.32 on an H100 that was no part of the fit.
TEST(LatencyModel, IsNearTheMeasuredTimesOfAConvolution) {
  Chain chain({1, 64, 224, 224});
  chain.add("Conv", {"x", chain.weight({64, 64, 3, 3}), chain.weight({64})}, {{"pads", Dims{1, 1, 1, 1}}});
  const LatencyModel latency = chain.on({onnxruntime()});
  const double saving = latency.node_seconds(chain.node(0), false) - latency.node_seconds(chain.node(0), true);
  EXPECT_NEAR(latency.model_seconds(), 64e-6, 16e-6);
  EXPECT_NEAR(saving, 16e-6, 8e-6);
  EXPECT_TRUE(latency.prefers_nhwc());

  const LatencyModel without_tf32 = chain.on({.target = onnxruntime(), .use_tf32 = false});
  EXPECT_GT(without_tf32.node_seconds(chain.node(0), true), 2 * latency.node_seconds(chain.node(0), true));
  EXPECT_GT(chain.on({onnxruntime("l4")}).model_seconds(), 4 * latency.model_seconds());
  EXPECT_DOUBLE_EQ(chain.on({onnxruntime()}, 3).model_seconds(), 3 * latency.model_seconds());
}

TEST(LatencyModel, ChargesASmallCastItsLaunchOnlyWhereItIsAKernel) {
  Chain chain({1, 64});
  chain.add("Tanh", {chain.add("Relu", {"x"})});
  const double captured = chain.on({onnxruntime()}).cast_seconds("t0");
  EXPECT_GT(captured, 1e-6);
  EXPECT_GT(chain.on({.target = onnxruntime(), .cuda_graph = false}).cast_seconds("t0"), 2 * captured);
  EXPECT_LT(chain.on({}).cast_seconds("t0"), captured / 100);
}

TEST(LatencyModel, TakesTf32AsTheDefaultWhereItIs) {
  Chain chain({2048, 1024});
  chain.add("MatMul", {"x", chain.weight({1024, 1024})});
  const auto gain = [&](const Target& target) {
    const LatencyModel latency = chain.on({target});
    return latency.node_seconds(chain.node(0), false) / latency.node_seconds(chain.node(0), true);
  };
  EXPECT_NEAR(gain(Target()), 2, 0.01);
  EXPECT_NEAR(gain(onnxruntime()), 2.5, 0.5);
  EXPECT_GT(gain(onnxruntime("v100")), 4);
  EXPECT_GT(gain({"halfwise", ""}), 4);
}

TEST(LatencyModel, GainsFromEightBitsOnlyWhereTheyAreFused) {
  Chain chain({2048, 1024});
  chain.add("MatMul", {"x", chain.weight({1024, 1024})});
  EXPECT_GT(chain.on({}).quantized_saving(chain.node(0), 0), 0);
  EXPECT_LT(chain.on({onnxruntime()}).quantized_saving(chain.node(0), 0), 0);
}

TEST(LatencyModel, ChargesASplitFactorTheLongerSum) {
  Chain chain({2048, 1024});
  chain.add("MatMul", {"x", chain.weight({1024, 1024})});
  const LatencyModel latency = chain.on({onnxruntime()});
  const double of_weights = latency.tf32_split_seconds(chain.node(0), 1);
  EXPECT_GT(of_weights, 0.7 * latency.node_seconds(chain.node(0), false));
  EXPECT_GT(latency.tf32_split_seconds(chain.node(0), 0), of_weights + 2 * latency.cast_seconds("x"));
}

TEST(LatencyModel, ChargesACastThatStopsAFusionAtLoad) {
  Chain chain({1, 64});
  const std::string erf = chain.add("Erf", {chain.add("Div", {"x", chain.weight(floats({1.41421F}))})});
  const std::string gate = chain.add("Add", {erf, chain.weight(floats({1}))});
  const std::string gelu = chain.add("Mul", {chain.add("Mul", {"x", gate}), chain.weight(floats({0.5F}))});
  chain.add("Relu", {gelu});
  const LatencyModel latency = chain.on({onnxruntime()});
  EXPECT_GT(latency.cast_seconds(erf), 4 * latency.cast_seconds(gelu));
}

TEST(LatencyModel, AllowsACudaGraphUnlessAShapeIsCopiedToTheGpu) {
  for (const bool is_dynamic : {false, true}) {
    Chain reshaped({2, 8}, is_dynamic);
    reshaped.add("Reshape", {reshaped.add("Relu", {"x"}), reshaped.add("Shape", {"x"})});
    EXPECT_TRUE(reshaped.on({onnxruntime()}).allows_cuda_graph());

    Chain scaled({2, 2}, is_dynamic);
    scaled.add("Mul", {"x", scaled.add("Cast", {scaled.add("Shape", {"x"})}, {{"to", int64_t{1}}})});
    EXPECT_EQ(scaled.on({onnxruntime()}).allows_cuda_graph(), !is_dynamic);
  }
}

TEST(LatencyModel, UsesOurEnginesTimesForNoOtherRuntime) {
  Chain chain({64, 64});
  chain.add("MatMul", {"x", chain.weight({64, 64})});
  const MeasuredRates rates{.wide = {{chain.node(0).label(), 1.0}}, .half = {}};
  EXPECT_EQ(chain.on({{"halfwise", ""}, rates}).node_seconds(chain.node(0), false), 64 * 64 * 64);
  EXPECT_LT(chain.on({onnxruntime(), rates}).node_seconds(chain.node(0), false), 1e-3);
}

}  // namespace
}  // namespace halfwise
