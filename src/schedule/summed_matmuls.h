#pragma once

#include "program/program.h"

namespace halfwise {

/// Makes a W + b V one matmul, of a and b side by side, where W and V are 16-bit constants. That is how a split factor
/// is spelled. The kernels that compute a and b then write them in place, and no partial sum goes through memory.
Program with_summed_matmuls_joined(const Program& program);

}  // namespace halfwise
