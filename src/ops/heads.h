// What the attention operators share. A tensor of heads is [batch, heads, tokens, width].
#pragma once

#include <limits>

#include "program/builder.h"

namespace halfwise {

/// The score of a key that a query may not see.
constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// From [batch, tokens, heads * width].
Value split_heads(Value x, int64_t heads);
Value join_heads(Value x);
/// Neighbours among the `heads` share a head of `x`.
Value share_heads(Value x, int64_t heads);
/// The rotary embedding of the first `width` features of each head. The tables are [batch or 1, tokens, pairs].
Value rotate(Value x, Value cosines, Value sines, int64_t width, bool interleaved);

}  // namespace halfwise
