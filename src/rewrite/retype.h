#pragma once

#include <string>
#include <unordered_set>

#include "graph/graph.h"
#include "rewrite/narrowing.h"
#include "tensor/derived_cache.h"

namespace halfwise {

/// The ids of the nodes that are to be 16-bit. All others are FP32.
using Plan = std::unordered_set<std::string>;

/// Turns plans for one model into typed graphs. The graphs share their weights.
class Retyper {
 public:
  /// `wide` is the user's model widened. The graphs get the input and output types of `original`.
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
  [[nodiscard]] Model apply(const Plan& plan);

  /// A weight rounded to 16 bits, shared with the graphs.
  Tensor narrowed(const Tensor& weight);

 private:
  Model wide_;
  DType half_;
  Types types_;
  Types interface_;
  Narrowings narrowings_;
  DerivedCache<Tensor> narrowed_;
};

}  // namespace halfwise
