// Every tensor of a run, for the HTML report.
#pragma once

#include <array>
#include <deque>

#include "commands/loading.h"

namespace halfwise {

struct TensorStatistics {
  /// Bin i counts the magnitudes from 2^(i + kLowestPower), and the two end bins all beyond them too.
  static constexpr int kLowestPower = -40;
  static constexpr int kBins = 80;

  /// An input, or a node and its first output. Values are those of FP32.
  struct Entry {
    std::string tensor;
    std::string node;
    std::string op;
    std::vector<int> sources = {};
    std::string_view type = {};  // that it has in the run that is shown
    double created = 0;          // as in NodeError
    double inherited = 0;
    double largest = 0;
    int64_t zeros = 0;
    std::array<int64_t, kBins> bins = {};
    int kernel = -1;  // the same for the nodes that halfwise's GPU engine fuses
  };

  std::string subject;
  DType half = DType::kF16;
  std::deque<Entry> entries;
};

/// Of `other`, or of the session's model, as explain takes them. Empty if their inputs or outputs differ.
TensorStatistics measure_tensor_statistics(const Session& shared, const Options& options,
                                           const std::optional<LoadedFile>& other);

}  // namespace halfwise
