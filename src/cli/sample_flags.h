// The flags that say where samples come from.
#pragma once

#include <CLI/CLI.hpp>

#include "measure/job.h"

namespace halfwise {

/// As typed.
struct SampleFlags {
  std::vector<std::string> inputs;
  std::string script;
  std::string save_inputs;
  std::string shapes;
  std::vector<std::string> value_ranges;
  std::vector<double> mean;
  std::vector<double> deviation;
  std::optional<double> white;
  bool bgr = false;
  std::string resize;

  [[nodiscard]] bool are_generated() const { return inputs.empty() && script.empty(); }
};

void add_sample_flags(CLI::App& command, SampleFlags& flags);

/// Throws InputError if the flags are malformed or contradict each other. The script is left to the caller.
void apply_sample_flags(const SampleFlags& flags, JobOptions& job);

}  // namespace halfwise
