#pragma once

#include <vector>

namespace halfwise {

/// Gives each vertex one of two labels, narrow or wide, at the least total cost. One maximum flow solves it exactly.
class MinCut {
 public:
  /// Vertices whose label is fixed.
  static constexpr int kNarrow = 0;
  static constexpr int kWide = 1;

  /// Paying `cost` when `narrow` is narrow and `wide` is wide. The cost is not negative, and may be infinite.
  struct Charge {
    int narrow;
    int wide;
    double cost;
  };

  /// For each of `vertices`, whether it is narrow. Of labellings that cost the same, the one with the most narrow wins.
  /// Labelling all but kNarrow as wide must cost a finite amount.
  static std::vector<bool> solve(int vertices, const std::vector<Charge>& charges);
};

}  // namespace halfwise
