// The `bench` command.
#pragma once

#include "compare/job.h"

namespace halfwise {

struct BenchResult {
  std::string subject;
  Coverage coverage;
  std::vector<double> seconds;  // of each run, ascending

  [[nodiscard]] double percentile(double percent) const;
  [[nodiscard]] double mean() const;
};

/// Times the model on its first sample, in its own types or in plain precision. On a GPU, transfers are left out.
BenchResult bench(const JobOptions& options);

}  // namespace halfwise
