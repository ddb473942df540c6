#pragma once

#include "graph/graph.h"
#include "ops/types.h"

namespace halfwise {

/// The first opset at which convolutions, pools and recurrent nodes take BF16.
constexpr int64_t kBf16Opset = 22;

/// The newest opset that upgrade() knows.
constexpr int64_t kNewestOpset = 25;

/// The same computation at `opset`, with the same tensor names. A model that is not older is returned as it is.
Model upgrade(Model model, int64_t opset);
/// For a model that already has some nodes of the new opset. `types` must cover the inputs of its older ones, unless
/// those are FP32.
Model upgrade(Model model, int64_t opset, const Types& types);

}  // namespace halfwise
