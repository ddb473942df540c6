#include "rewrite/last_bit_noise.h"

#include <utility>

#include "ops/foreign.h"
#include "ops/schema.h"
#include "ops/types.h"

namespace halfwise {
namespace {

/// Sums have no fixed order, and functions no fixed last bit.
bool varies_by_runtime(const Node& node) {
  if (node.domain == kOnnxRuntimeDomain) return true;
  return node.op.ends_with("Normalization") || node.is_any({"Attention",
                                                            "AveragePool",
                                                            "Conv",
                                                            "ConvTranspose",
                                                            "Cos",
                                                            "DFT",
                                                            "Einsum",
                                                            "Erf",
                                                            "Exp",
                                                            "GRU",
                                                            "Gelu",
                                                            "Gemm",
                                                            "GlobalAveragePool",
                                                            "LSTM",
                                                            "Log",
                                                            "LogSoftmax",
                                                            "MatMul",
                                                            "RNN",
                                                            "ReduceL2",
                                                            "ReduceLogSumExp",
                                                            "ReduceMean",
                                                            "ReduceSum",
                                                            "ReduceSumSquare",
                                                            "STFT",
                                                            "Sigmoid",
                                                            "Sin",
                                                            "Softmax",
                                                            "Softplus",
                                                            "Tan",
                                                            "Tanh"});
}

class NoiseWriter {
 public:
  explicit NoiseWriter(const Model& model) : opset_(model.opset()), types_(infer_types(model)), names_(model.graph) {}

  Graph visit(Graph graph) {
    for (Node& node : std::exchange(graph.nodes, {})) {
      rewrite_subgraphs(node, [this](const Graph& nested) { return visit(nested); });
      if (!is_foreign(node, opset_) && varies_by_runtime(node) && types_.at(node.inputs[0]) == DType::kF32) {
        // Each product rounds. Zeros, infinities and whole numbers of few digits come back as they were.
        for (const double factor : {3.0 / 4, 4.0 / 3}) {
          graph.weights.push_back({names_.fresh(node.id() + "/factor"), Tensor::scalar(factor, DType::kF32)});
          graph.nodes.push_back(
              {"Mul", {node.inputs[0], graph.weights.back().name}, {names_.fresh(node.id() + "/jittered")}});
          node.inputs[0] = graph.nodes.back().id();
        }
        changed_ = true;
      }
      graph.nodes.push_back(std::move(node));
    }
    return graph;
  }

  [[nodiscard]] bool changed() const { return changed_; }

 private:
  int64_t opset_;
  Types types_;
  NameSource names_;
  bool changed_ = false;
};

}  // namespace

std::optional<Model> with_last_bit_noise(const Model& model) {
  NoiseWriter writer(model);
  Model result = model;
  result.graph = writer.visit(model.graph);
  return writer.changed() ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace halfwise
