// A model and samples for the tests of planning.
#pragma once

#include "measure/session.h"

namespace halfwise {

Tensor normal_tensor(const Dims& shape, float deviation, unsigned seed);

/// x -> "h" = MatMul -> `middle`, which turns "h" into "t" -> "y" = MatMul, all of `width` columns.
Model small_network(const std::vector<Node>& middle, std::vector<Weight> weights = {}, int64_t width = 256);

/// With six samples of `rows` rows, on the CPU.
Session small_session(Model model, double atol, int64_t rows = 64);

}  // namespace halfwise
