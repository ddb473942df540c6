#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "graph/graph.h"
#include "rewrite/narrowable_ports.h"
#include "rewrite/quantize/quantization.h"
#include "tensor/derived_cache.h"
#include "tensor/format_fit.h"

namespace halfwise {

enum class Width : uint8_t {
  kHalf,
  /// A matrix product of two 16-bit factors with an FP32 result. ONNX spells this as an FP32 node whose factors are
  /// cast up from 16 bits.
  kHalfFactors,
  /// Two such products, in which one factor is its 16-bit rounding plus a 16-bit remainder, and so has nearly FP32's
  /// accuracy. On tensor cores that is still several times faster than one product in FP32.
  kSplitFirst,
  kSplitSecond,
  /// Three, with both factors split.
  kSplitBoth,
  /// An FP32 node whose large weights are stored in 16 bits and cast up, which only makes the file smaller.
  kHalfWeights,
  /// An FP32 matmul or convolution with factors that are split, so that TF32 does not round them; see tf32_split.h.
  kTf32SplitFirst,
  kTf32SplitSecond,
  kTf32SplitBoth,
  /// It reads 8-bit operands, as the retyper's quantization has them, and is otherwise like the nodes around.
  kQuantized,
};

constexpr bool splits(Width width, size_t factor) {
  return factor < 2 &&
         (width == Width::kSplitBoth || width == (factor == 0 ? Width::kSplitFirst : Width::kSplitSecond));
}

constexpr bool splits_for_tf32(Width width, size_t factor) {
  return width == Width::kTf32SplitBoth || width == (factor == 0 ? Width::kTf32SplitFirst : Width::kTf32SplitSecond);
}

constexpr bool splits_for_tf32(Width width) { return splits_for_tf32(width, 0) || splits_for_tf32(width, 1); }

/// Whether it computes in 16 bits or fewer.
constexpr bool is_narrow(Width width) { return width != Width::kHalfWeights && !splits_for_tf32(width); }

/// By id, the nodes that are not plain FP32.
using Plan = std::map<std::string, Width>;

inline size_t count_narrow(const Plan& plan) {
  return std::ranges::count_if(plan, [](const auto& entry) { return is_narrow(entry.second); });
}

inline bool has_factors(const Node& node) { return node.is("MatMul") || node.is("Gemm"); }

/// Turns plans for one model into typed graphs. The graphs share their weights.
class Retyper {
 public:
  /// `wide` is the user's model widened. The graphs get the input and output types of `original`.
  /// For BF16 they have the opset that allows it.
  Retyper(Model wide, const Graph& original, DType half);
  /// Likewise, but at the model's own opset, and with a type for each node. `half` is the one that most have.
  Retyper(Model wide, const Graph& original, DType half, const HalfChoice& choose);

  [[nodiscard]] const Model& model() const { return wide_; }
  [[nodiscard]] const Types& types() const { return types_; }
  [[nodiscard]] DType half() const { return half_; }
  /// The type that the node has if it is narrowed.
  [[nodiscard]] DType half_of(const Node& node) const;
  /// How each FP32 weight fits half().
  [[nodiscard]] const std::unordered_map<std::string, FormatFit>& weight_fits() const { return weight_fits_; }
  [[nodiscard]] const Narrowings& narrowings() const { return narrowings_; }
  /// The type that a graph input or output has for the caller; FP32 for any other tensor that is.
  [[nodiscard]] DType interface_type(const std::string& tensor) const;

  /// Every node that can be 16-bit.
  [[nodiscard]] Plan plain_plan() const;

  [[nodiscard]] const Quantization& quantization() const { return quantization_; }
  /// Returns the one that it had.
  Quantization set_quantization(Quantization quantization) {
    return std::exchange(quantization_, std::move(quantization));
  }
  void set_calibrator(const std::string& tensor, Calibrator calibrator) {
    quantization_.activations.at(tensor).calibrator = calibrator;
  }
  /// `plan`, with every node in 8 bits that can be.
  [[nodiscard]] Plan with_quantized(Plan plan) const;

  /// The model with the plan's types, and a Cast wherever types meet: one for all readers in a scope.
  /// Tensors keep their names, except that a graph output's name stays with the output.
  /// The inputs and outputs among `wide_ports` are FP32 whatever they were.
  [[nodiscard]] Model apply(const Plan& plan, const std::set<std::string>& wide_ports = {});

  /// The FP32 model, in which each weight that one 16-bit node alone reads has the values that it will see.
  /// Weights that overflow stay as they are.
  [[nodiscard]] Model with_weights_of(const Plan& plan);

  /// Whether that input is a weight that loses nothing in 16 bits, as when the model was trained in them.
  [[nodiscard]] bool is_exact_weight(const Node& node, size_t input) const {
    const auto weight = weight_fits_.find(node.inputs[input]);
    return half_of(node) == half_ && weight != weight_fits_.end() && weight->second.is_exact();
  }

  /// Whether that input is a weight that Width::kHalfWeights stores in 16 bits: one that saves more than its Cast
  /// takes.
  [[nodiscard]] bool is_large_weight(const Node& node, size_t input) const;

  /// A weight rounded to 16 bits, shared with the graphs.
  Tensor narrowed(const Tensor& weight, DType half);
  /// By their storage, the weights that have a 16-bit form other than the nearest values.
  using Roundings = std::map<const std::byte*, Tensor>;
  /// Returns those that it had.
  Roundings set_roundings(Roundings roundings) { return std::exchange(roundings_, std::move(roundings)); }

 private:
  Model wide_;
  DType half_;
  Types types_;
  Types interface_;
  Narrowings narrowings_;
  DerivedCache<Tensor> narrowed_;
  Roundings roundings_;
  Quantization quantization_;
  std::unordered_map<std::string, FormatFit> weight_fits_;
  std::unordered_set<std::string> large_weights_;
};

}  // namespace halfwise
