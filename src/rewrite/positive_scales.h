#pragma once

#include "graph/graph.h"
#include "runtime/devices.h"

namespace halfwise {

/// TensorRT's parser takes only scales above 0 in QuantizeLinear and DequantizeLinear. So a scale of 0 becomes one too
/// small to matter, and weights with a negative scale are dequantized. `model` is FP32. Throws InputError if anything
/// else has a negative scale.
Model with_positive_scales(Model model, const Devices& devices);

}  // namespace halfwise
