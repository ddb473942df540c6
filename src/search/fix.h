// The `fix` command.
#pragma once

#include <filesystem>

#include "compare/job.h"
#include "explain/cause.h"

namespace halfwise {

struct FixResult {
  Precision precision = Precision::kFp16;
  /// Of the graph that was written, on every sample. If it failed, no plan passes, and nothing was written.
  Verdict verdict;
  std::filesystem::path path;
  size_t nodes = 0;            // that could be 16-bit
  size_t half_nodes = 0;       // that are
  size_t unreached_nodes = 0;  // in branches that no sample took, and so left in FP32
  size_t casts = 0;
  size_t trials = 0;
  double aim = 0;                      // the excess that the search kept within, as its margin
  double estimated_speedup = 1;        // over FP32, from bytes and multiply-adds
  std::vector<Finding> findings = {};  // why the plain precision fails
};

/// Writes to `path` the fastest mixed-precision model that it finds to pass on the samples with a margin.
FixResult fix(const JobOptions& options, const std::filesystem::path& path);

}  // namespace halfwise
