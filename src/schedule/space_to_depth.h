#pragma once

#include "program/program.h"

namespace halfwise {

/// Where a convolution reads an image whose blocks of pixels were stacked as channels by strided slices, as in YOLO's
/// Focus layer, makes it one with a larger kernel and stride over the image itself.
Program with_space_to_depth_folded(const Program& program);

}  // namespace halfwise
