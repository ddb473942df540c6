#pragma once

#include "graph/graph.h"

namespace halfwise {

/// The first opset at which convolutions, pools and recurrent nodes take BF16.
constexpr int64_t kBf16Opset = 22;

/// The same computation at kBf16Opset, with the same tensor names. A model that is newer is returned as it is.
Model upgrade_for_bf16(Model model);

}  // namespace halfwise
