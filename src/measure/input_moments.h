// The second moments of what the filters of a matmul or convolution read.
#pragma once

#include "graph/index.h"
#include "measure/session.h"

namespace halfwise {

/// A matmul or convolution, seen as groups of filters that each read the same `depth` inputs.
struct FilterBank {
  /// Inputs are taken in blocks of this many, which bounds the memory and the time of a wide layer.
  static constexpr int64_t kBlock = 384;

  const Node* node;
  Tensor weights;
  Tensor bias;  // a Conv's, which is a weight whose input is 1
  bool filters_first = true;
  int64_t groups = 1;
  int64_t filters = 0;
  int64_t depth = 0;
  /// For the even samples and the odd ones, by block: [groups, size + 1, size + 1], with the constant input last.
  /// Empty if no such sample reached the node.
  std::array<std::vector<std::vector<float>>, 2> moments = {};

  /// Nothing unless `node` is a Conv, MatMul or Gemm with weights that no other node reads.
  static std::optional<FilterBank> of(const GraphIndex& graph, const Node& node);

  [[nodiscard]] int64_t blocks() const { return (depth + kBlock - 1) / kBlock; }
  [[nodiscard]] int64_t size_of(int64_t block) const { return std::min(kBlock, depth - block * kBlock); }
  [[nodiscard]] int64_t place(int64_t filter, int64_t input) const {
    return filters_first ? filter * depth + input : input * filters + filter;
  }
  [[nodiscard]] const float* moments_of(size_t parity, int64_t block, int64_t filter) const {
    return moments[parity][block].data() + filter / (filters / groups) * (size_of(block) + 1) * (size_of(block) + 1);
  }
};

/// Fills in the moments of `layers`, which are of the FP32 `model`.
void measure_moments(const Session& session, const Model& model, std::vector<FilterBank>& layers);

}  // namespace halfwise
