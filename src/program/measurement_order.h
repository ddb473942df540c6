#pragma once

#include "program/program.h"

namespace halfwise {

/// The instructions from `model_end` on measure those before it. This moves each reading, which is an output or a
/// single number, to just after the last value of the model that it needs. The work that leads to it comes along, and
/// no sooner. So a value of the model is not kept to the end only to be measured.
Program with_measurements_interleaved(Program program, ValueId model_end);

}  // namespace halfwise
