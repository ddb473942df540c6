// The `build` command.
#pragma once

#include "commands/execution.h"

namespace halfwise {

/// In trtexec's grammar. Each may be empty; the usual shapes are the job's.
struct RangeFlags {
  std::string least;
  std::string most;
};

struct BuildResult {
  std::string subject;
  std::filesystem::path path;
  std::vector<std::string> inputs;
  ShapeRange range;
  std::string gpu;  // empty if it is not tuned
  size_t kernels = 0;
  double seconds = 0;
  Execution::Notes notes;
};

BuildResult build(const JobOptions& options, const RangeFlags& flags, const std::filesystem::path& destination);

}  // namespace halfwise
