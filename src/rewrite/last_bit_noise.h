#pragma once

#include "graph/graph.h"

namespace halfwise {

/// The FP32 model with the last bit of about half the values changed, before each node whose result differs between
/// runtimes. How far its outputs move is FP32's own noise. Nothing if it has no such node.
std::optional<Model> with_last_bit_noise(const Model& model);

}  // namespace halfwise
