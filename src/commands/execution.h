#pragma once

#include "measure/job.h"
#include "runtime/runner.h"

namespace halfwise {

/// A job's model as `run`, `bench` and `build` take it: an engine, the file's own types, or plain precision.
struct Execution {
  /// The tensors in `watched` become further outputs, and then every rounding is made.
  explicit Execution(Job& job, const std::vector<std::string>& watched = {});

  /// What there is to tell, once the samples have run.
  struct Notes {
    std::vector<std::string> cpu_nodes;  // that a GPU left to the CPU
    size_t compiled_kernels = 0;
    bool tuned_again = false;
  };
  [[nodiscard]] Notes notes() const;

  const Devices& devices;
  std::string subject;
  Numerics numerics;
  Runner runner;
  bool tuned_again = false;
};

}  // namespace halfwise
