// The `build` command.
#pragma once

#include "commands/runnable_model.h"

namespace halfwise {

struct BuildResult {
  std::string subject;
  std::filesystem::path path;
  std::vector<std::string> inputs;
  ShapeRange range;
  std::string gpu;  // empty if it is not tuned
  size_t kernels = 0;
  double seconds = 0;
  RunNotes notes;
};

BuildResult build(const Options& options);

}  // namespace halfwise
