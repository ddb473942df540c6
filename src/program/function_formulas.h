// Functions as shaders spell them. In FP16 these lose digits near 0, where they subtract from 1.
#pragma once

#include "program/builder.h"

namespace halfwise {

/// The function, as the `formulas` and `base_two` of the builder's style have it. Nothing if they leave it as it is.
Value by_formula(Scalar op, Value x);

}  // namespace halfwise
