// What the command line, Python and the C++ interface all call.
#pragma once

#include "base/limits.h"
#include "driver/command.h"
#include "halfwise/options.h"
#include "measure/session.h"

namespace halfwise {

struct Report {
  bool passed = false;
  std::string text;
  std::string json;
  /// From a `fix` that passed.
  std::optional<Model> model = {};
  /// False if there is no verdict yet, as for a bundle that has not been run.
  bool is_checked = true;
};

/// Checks the options, and applies those that hold for the whole process. The memory limit lasts as long as the result.
[[nodiscard]] MemoryLimit begin_command(Command command, const Options& options);

/// Does the command, and writes the reports that the options ask for. `announce` is given the result before they are
/// written. A cancelled `fix` may announce one too, and then throws Cancelled. Before NotChecked is thrown, it too is
/// announced and reported.
///
/// With `shared`, the model and the samples are that session's, which must have been opened with the same options.
Report run_command(Command command, const Options& options, const Session* shared = nullptr,
                   const std::function<void(const Report&)>& announce = {});

}  // namespace halfwise
