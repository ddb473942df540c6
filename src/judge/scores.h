// The measures that metrics are made of, each for one tensor. Tensors that are compared have equal sizes.
#pragma once

#include <map>
#include <optional>
#include <random>

#include "tensor/tensor.h"

namespace halfwise {

/// 1 if both are zero, and 0 if only one is.
double cosine(const Tensor& values, const Tensor& truth);
/// In decibels, with the truth's largest magnitude as the peak.
double psnr(const Tensor& values, const Tensor& truth);

/// For each row, the `k` classes with the best scores. Classes lie along `axis`, or else along the last that is longer
/// than 1. Integers are classes already, and each is a row.
std::vector<Dims> best_classes(const Tensor& scores, int64_t k, std::optional<int64_t> axis);

/// For each such row, the Kullback-Leibler divergence in nats of the softmax of `logits` from that of `truth`.
std::vector<double> divergences(const Tensor& logits, const Tensor& truth, std::optional<int64_t> axis);

/// For small errors e in a row of logits, the divergence is half the variance of e under the row's probabilities p. So
/// is the mean of (probe . e)^2, up to a factor, with probe = u - p sum(u) and u = sqrt(p) times random signs.
Tensor probe_logits(const Tensor& reference, double size, std::mt19937_64& random);

/// Intersection over union of maps of classes, as a mean over the classes that either has.
class MaskOverlap {
 public:
  void add(const Dims& classes, const Dims& truth);
  /// Where there are only the classes 0 and 1, 0 is the background and is left out.
  [[nodiscard]] double mean() const;

 private:
  struct Count {
    int64_t both = 0;
    int64_t either = 0;
  };
  std::map<int64_t, Count> counts_;
};

}  // namespace halfwise
