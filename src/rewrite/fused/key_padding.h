#pragma once

#include "rewrite/fused/attention_match.h"
#include "rewrite/fused/fusion.h"

namespace halfwise {

/// The same term straight from the model's mask input, if all that it does is hide the keys whose flag there is 0.
/// Exporters spell that with dozens of nodes on shapes, which cost launches, and copies that rule out a CUDA graph.
std::optional<ScoreTerm> as_key_padding(Fusion& fusion, const ScoreTerm& term);

}  // namespace halfwise
