#pragma once

#include "cli/arguments.h"

namespace halfwise {

struct Answer {
  bool passed = false;
  std::string text;
  std::string json;
  bool interrupted = false;
};

/// Does the command, and writes the reports that it asks for. `announce` is given the answer before they are written.
/// After Ctrl-C it may be given one too, and then Stopped is thrown.
Answer execute(
    Arguments arguments, const std::function<void(const Answer&)>& announce = [](const Answer&) {});

}  // namespace halfwise
