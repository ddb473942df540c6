// The `run` command.
#pragma once

#include "commands/runnable_model.h"

namespace halfwise {

struct RunResult {
  struct Output {
    std::string name;
    DType dtype = DType::kUndefined;
    Dims shape;         // on the first sample
    double lowest = 0;  // of the finite values
    double highest = 0;
    int64_t non_finite = 0;
  };
  std::string subject;
  Coverage coverage;
  std::vector<Output> outputs;
  std::filesystem::path saved_to;
  RunNotes notes;
  std::vector<NamedTensor> dumped = {};  // the last sample's outputs, if they are to be printed
  bool validates = false;

  /// False only if it validates, and an output is not finite.
  [[nodiscard]] bool passed() const;
};

/// Runs every sample, and saves the outputs and inner tensors that the options ask for.
RunResult run(const Options& options);

}  // namespace halfwise
