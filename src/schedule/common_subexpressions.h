#pragma once

#include "program/program.h"

namespace halfwise {

/// Computes only once the elementwise work that a model repeats on the same values, as each layer does with a mask.
/// Views that undo each other are skipped.
Program without_common_subexpressions(const Program& program);

}  // namespace halfwise
