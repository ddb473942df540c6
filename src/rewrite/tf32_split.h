// FP32's accuracy from a matmul or a convolution that the runtime runs in TF32.
//
// A factor is split into a high part that TF32 holds exactly, and the rest. One node with a longer sum then does all
// the partial products: [a_high, a_rest] by [b, b] is a b with only b rounded. It is just as right on a runtime without
// TF32.
#pragma once

#include <array>

#include "graph/index.h"

namespace halfwise {

/// Whether the node of `graph` has such a form. A factor that is not a weight must also have two axes or more, and fit
/// FP16, through which its high part is found.
bool can_split_for_tf32(const Node& node, const GraphIndex& graph, int64_t opset);

class Tf32Splitter {
 public:
  /// `source` indexes the FP32 graph.
  Tf32Splitter(const GraphIndex& source, NameSource& names) : source_(source), names_(names) {}

  /// Changes the factors of `typed`, the form of `original` that is about to be appended to `graph`.
  void split(const Node& original, Node& typed, std::array<bool, 2> factors, Graph& graph);

 private:
  enum class Part : uint8_t { kHigh, kRest };

  std::string add_node(Node node, const std::string& hint, Graph& graph);
  std::string join_weight(const Weight& weight, bool is_split, const std::vector<Part>& parts, int64_t axis,
                          Graph& graph);
  std::string join_tensor(const std::string& tensor, bool is_split, const std::vector<Part>& parts, int64_t axis,
                          Graph& graph);

  const GraphIndex& source_;
  NameSource& names_;
};

}  // namespace halfwise
