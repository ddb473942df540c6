#pragma once

#include "cli/arguments.h"

namespace halfwise {

struct Answer {
  bool passed = false;
  std::string text;
  std::string json;
};

/// Does the command, and writes the reports that it asks for. `announce` is given the answer before they are written.
Answer execute(
    Arguments arguments, const std::function<void(const Answer&)>& announce = [](const Answer&) {});

}  // namespace halfwise
