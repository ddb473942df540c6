#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_set>

#include "graph/graph.h"
#include "rewrite/narrowing.h"
#include "tensor/derived_cache.h"

namespace halfwise {

enum class Width : uint8_t {
  kHalf,
  /// A matrix product of two 16-bit factors with an FP32 result. ONNX spells this as an FP32 node whose factors are
  /// cast up from 16 bits.
  kHalfFactors,
  /// Two or three such products, whose sum has nearly FP32's accuracy: each factor is its 16-bit rounding plus a
  /// 16-bit remainder. On tensor cores that is still several times faster than one product in FP32.
  kSplitFactors,
};

/// By id, the nodes that are not FP32.
using Plan = std::map<std::string, Width>;

inline bool has_factors(const Node& node) { return node.is("MatMul") || node.is("Gemm"); }

/// Turns plans for one model into typed graphs. The graphs share their weights.
class Retyper {
 public:
  /// `wide` is the user's model widened. The graphs get the input and output types of `original`.
  /// For BF16 they have the opset that allows it.
  Retyper(Model wide, const Graph& original, DType half);

  [[nodiscard]] const Model& model() const { return wide_; }
  [[nodiscard]] const Types& types() const { return types_; }
  [[nodiscard]] DType half() const { return half_; }
  [[nodiscard]] const Narrowings& narrowings() const { return narrowings_; }
  /// The type that a graph input or output has for the caller; FP32 for any other tensor that is.
  [[nodiscard]] DType interface_type(const std::string& tensor) const;

  /// Every node that can be 16-bit.
  [[nodiscard]] Plan plain_plan() const;

  /// The model with the plan's types, and a Cast wherever types meet: one for all readers in a scope.
  /// Tensors keep their names, except that a graph output's name stays with the output.
  /// The inputs and outputs among `wide_ports` are FP32 whatever they were.
  [[nodiscard]] Model apply(const Plan& plan, const std::set<std::string>& wide_ports = {});

  /// Whether `tensor` is a weight that loses nothing in 16 bits, as when the model was trained in them.
  [[nodiscard]] bool is_exact_weight(const std::string& tensor) const { return exact_weights_.contains(tensor); }

  /// A weight rounded to 16 bits, shared with the graphs.
  Tensor narrowed(const Tensor& weight);

 private:
  Model wide_;
  DType half_;
  Types types_;
  Types interface_;
  Narrowings narrowings_;
  DerivedCache<Tensor> narrowed_;
  std::unordered_set<std::string> exact_weights_;
};

}  // namespace halfwise
