// --keep-fp32 and --force-low.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "rewrite/retype.h"

namespace halfwise {

/// Each pattern is an operator ("Softmax"), a shell pattern for a node's name or first output ("/decoder/*"), or both
/// ("Softmax:/decoder/*").
struct Overrides {
  std::vector<std::string> keep_fp32;
  std::vector<std::string> force_low;

  /// The ids of the nodes that any pattern matches.
  [[nodiscard]] std::set<std::string> named_in(const Graph& graph) const;
  [[nodiscard]] bool keeps(const Node& node) const;

  /// The ids of the retyper's nodes that are forced. Throws InputError if a pattern matches nothing, if the two kinds
  /// meet in a node, or if a forced node that works on floats cannot be 16-bit.
  [[nodiscard]] std::set<std::string> forced_in(const Retyper& retyper) const;
};

}  // namespace halfwise
