// What ONNX Runtime's optimizer fuses when it loads a file, as far as that changes where the model rounds. The results
// are to be run, and never written. Without `styles`, a model stays as it is.
#pragma once

#include "graph/graph.h"
#include "program/kernel_style.h"

namespace halfwise {

/// The usual spellings of LayerNormalization, RMSNormalization, Gelu and Swish become one node, and so does a MatMul
/// with a scale. That node has the name and the output of the last that it replaces.
Model with_patterns_fused(Model model, const KernelStyles* styles);

/// Besides, an FP16 Conv takes in the BatchNormalization, Mul or Add after it. Its new weights are computed in FP16.
Model as_loaded(Model model, const KernelStyles* styles);

}  // namespace halfwise
