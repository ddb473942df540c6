#pragma once

#include <random>
#include <vector>

#include "compare/reference.h"

namespace halfwise {

/// How much each output element counts in a price. A tolerance judges only the worst element, and that is usually one
/// of a few that are far more sensitive than the rest. So once trials have shown where the errors are, each element
/// counts in proportion to its squared error there. Before any trial, all count alike.
class Focus {
 public:
  explicit Focus(const Reference& reference);

  /// Takes in one trial's outputs for every sample, all of which must be finite where the reference is.
  void add(const std::vector<std::vector<Tensor>>& outputs);

  /// The part of the total weight that a sample has.
  [[nodiscard]] double share(size_t sample) const;

  /// Random signs, times the root of each element's weight over `runs`, over its tolerance.
  [[nodiscard]] Tensor probe(size_t sample, size_t output, int runs, std::mt19937_64& random) const;

 private:
  const Reference& reference_;
  std::vector<std::vector<std::vector<float>>> weights_;  // by sample, output and element; empty before any trial
  std::vector<double> totals_;                            // by sample
  int trials_ = 0;
};

}  // namespace halfwise
