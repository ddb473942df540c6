#pragma once

#include "driver/command.h"
#include "halfwise/options.h"

namespace halfwise {

/// Throws InputError if a value is out of range, or if a setting contradicts another or would have no effect.
void check_options(Command command, const Options& options);

}  // namespace halfwise
