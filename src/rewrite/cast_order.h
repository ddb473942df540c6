#pragma once

#include "graph/graph.h"

namespace halfwise {

/// Puts the Cast first in each Transpose, Cast and MatMul whose Transpose moves the first axis inwards. No value
/// changes.
///
/// ONNX Runtime swaps the two itself, to make a FusedMatMul. If it then finds that the ranks of the factors differ, it
/// gives up halfway: the CUDA provider refuses the file, and the CPU provider crashes.
Graph with_casts_before_transposes(Graph graph);

}  // namespace halfwise
