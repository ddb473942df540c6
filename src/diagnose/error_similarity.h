#pragma once

#include <cstddef>
#include <vector>

namespace halfwise {

/// How alike two runs' errors are, element for element. A GPU's bits differ from an emulator's, so what is compared
/// is the size and the spread of the errors, and only then their signs.
struct ErrorSimilarity {
  double size_ratio = 1;       // of the RMS errors: the candidate's over the observed
  double spread_factor = 1;    // the largest factor between their medians, upper deciles and upper percentiles
  double correlation = 0;      // weights round alike everywhere, which ties two runs in one precision together
  double left = 1;             // the RMS of their difference, over the observed RMS
  double observed_broken = 0;  // the shares of elements that are not finite
  double candidate_broken = 0;
  size_t count = 0;

  /// Errors are NaN where an element is not finite.
  ErrorSimilarity(const std::vector<double>& observed, const std::vector<double>& candidate);

  [[nodiscard]] bool breaks_alike() const;
  /// Whether the two could be draws from the same arithmetic.
  [[nodiscard]] bool same_precision() const;
  /// Smaller is more alike.
  [[nodiscard]] double distance() const;
};

}  // namespace halfwise
