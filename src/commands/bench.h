// The `bench` command.
#pragma once

#include "commands/runnable_model.h"

namespace halfwise {

struct Timings {
  std::vector<double> seconds;  // of each run, ascending

  [[nodiscard]] double percentile(double percent) const;
  [[nodiscard]] double mean() const;
};

struct BenchResult {
  std::string subject;
  Coverage coverage;
  bool on_stand_ins = false;
  double start_seconds = 0;  // from opening the file to the end of the first run
  Timings times;
  std::optional<Timings> with_transfers;  // on a GPU
  std::vector<KernelTime> kernels;
  RunNotes notes;
};

/// Times an engine, or a model after tuning it, on the first sample or on stand-ins.
BenchResult bench(const Options& options);

}  // namespace halfwise
