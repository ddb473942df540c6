#pragma once

#include <memory>
#include <vector>

namespace halfwise {

/// Gives each vertex one of two labels, narrow or wide, at the least total cost. One maximum flow solves it exactly.
class MinCut {
 public:
  /// Vertices whose label is fixed.
  static constexpr int kNarrow = 0;
  static constexpr int kWide = 1;

  /// Something is paid when `narrow` is narrow and `wide` is wide.
  struct Edge {
    int narrow;
    int wide;
  };

  MinCut(int vertices, const std::vector<Edge>& edges);
  ~MinCut();
  MinCut(const MinCut&) = delete;
  MinCut& operator=(const MinCut&) = delete;

  /// For each vertex, whether it is narrow. There is a cost for each edge, which is not negative and may be infinite.
  /// Labelling all but kNarrow as wide must cost a finite amount. Of labellings that cost the same, the one with the
  /// most narrow wins.
  std::vector<bool> solve(const std::vector<double>& costs);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halfwise
