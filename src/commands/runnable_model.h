// A model as `run`, `bench` and `build` take it: an engine, the file's own types, or plain precision.
#pragma once

#include "commands/loading.h"

namespace halfwise {

/// What there is to tell, once the samples have run.
struct RunNotes {
  std::vector<std::string> cpu_nodes;  // that a GPU left to the CPU
  size_t compiled_kernels = 0;
  bool tuned_again = false;
};

struct RunnableModel {
  /// The tensors that the options save become further outputs, and then every rounding is made.
  RunnableModel(const Options& options, SampleUse use);

  [[nodiscard]] RunNotes notes() const;
  [[nodiscard]] Coverage coverage() const { return session.coverage(session.executor(numerics).info()); }

  LoadedFile file;
  Session session;
  std::string subject;
  Numerics numerics;
  Runner runner;
  bool tuned_again = false;
};

}  // namespace halfwise
