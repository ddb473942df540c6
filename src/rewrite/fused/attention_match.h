// Finds softmax(Q K' * scale + bias) V, however an exporter has spelled it.
#pragma once

#include "rewrite/fused/shape_probes.h"

namespace halfwise {

/// How a tensor holds the batch (b), tokens (t), heads (h) and their features (f): "b t hf" has three axes.
using HeadLayout = std::string_view;
/// What the fused operators read and write.
constexpr HeadLayout kJoinedHeads = "b t hf";

/// A score as low as this hides its key.
constexpr double kHidingScore = -1e4;

struct HeadTensor {
  std::string name;
  HeadLayout layout;
  bool operator==(const HeadTensor&) const = default;
};

/// One of the things that are added to the scores.
struct ScoreTerm {
  enum class Kind : uint8_t {
    kAdded,
    kShows,  // the condition of a Where, as is the next
    kHides,
    kKeyFlags,  // [batch, keys], with 0 for a hidden one
  };
  std::string tensor;
  Kind kind = Kind::kAdded;
  double number = 1;         // what is added is multiplied by it; a hidden score becomes it
  bool joins_batch = false;  // it meets scores of [batch * heads, queries, keys]

  /// What an element of the tensor adds to a score.
  [[nodiscard]] double added_by(double element) const {
    if (kind == Kind::kAdded) return element * number;
    return (element != 0) == (kind == Kind::kHides) ? number : 0;
  }
  bool operator==(const ScoreTerm&) const = default;
};

/// Q, K or V as columns of a product of one input with weights.
struct Projection {
  std::string node;
  Dims columns;
  std::vector<float> bias;
  bool operator==(const Projection&) const = default;
};

struct AttentionMatch {
  /// Q, K and V, and what multiplies the product of the first two.
  std::array<HeadTensor, 3> operands;
  double scale = 1;
  std::vector<ScoreTerm> terms;
  HeadTensor output;
  int64_t heads = 0;
  int64_t value_features = 0;
  std::string scores;         // the node that has the first product
  bool zero_for_nan = false;  // a query that sees no key gives zeros
  bool is_causal = false;     // as an attribute says

  /// If all three come from one tensor by constant weights.
  struct Packed {
    HeadTensor input;
    std::array<Projection, 3> projections;
    double scale = 1;
    bool operator==(const Packed&) const = default;
  };
  std::optional<Packed> packed;

  bool operator==(const AttentionMatch&) const = default;
};

/// The attention whose second product, or standard Attention node, gives the first of `results`. The others are views
/// of that, in order, of which the most convenient becomes its output. Nothing unless every probe shows the same.
std::optional<AttentionMatch> match_attention(ShapeProbes& probes, const std::vector<std::string>& results);

/// The [inputs, outputs] weights of a projection's node.
Tensor weights_of(const ShapeProbe& probe, const Projection& projection);

}  // namespace halfwise
