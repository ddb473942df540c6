#pragma once

#include "graph/graph.h"

namespace halfwise {

/// The model with FP32 in place of every 16-bit type, in its inputs, outputs, weights and Casts. This is the reference.
Model widen(Model model);

bool has_half_types(const Model& model);

}  // namespace halfwise
