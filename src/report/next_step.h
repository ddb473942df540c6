#pragma once

#include "commands/fix.h"

namespace halfwise {

/// How to run the written file on its target, as a command or as code to paste. Empty for our own engine.
std::string next_step(const FixResult& result);

}  // namespace halfwise
