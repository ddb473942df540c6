#pragma once

#include <random>
#include <vector>

#include "measure/session.h"

namespace halfwise {

/// How much each output element counts in a sensitivity. A tolerance judges only the worst element, and that is usually
/// one of a few that are far more sensitive than the rest.
class OutputImportance {
 public:
  /// All count alike.
  explicit OutputImportance(const Session& session) : session_(session) {}
  /// Those count that a trial got most wrong: each by the fourth power of its error. The outputs must be finite where
  /// the reference is. A sample that the trial did not reach has none.
  OutputImportance(const Session& session, const Outputs& outputs);

  /// How many of about `runs` runs are a sample's.
  [[nodiscard]] int runs_of(size_t sample, size_t runs) const;

  /// Random signs, times the root of each element's weight over `runs`, over its tolerance; or a metric's own.
  [[nodiscard]] Tensor probe(size_t sample, size_t output, int runs, std::mt19937_64& random) const;

 private:
  const Session& session_;
  std::vector<std::vector<std::vector<float>>> weights_;  // by sample, output and element; empty if all count alike
  std::vector<double> peaks_;                             // by sample, its largest weight
};

}  // namespace halfwise
