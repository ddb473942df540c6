// Attention, and the operators that serve it in language models.
#include <cmath>

#include "ops/heads.h"
#include "ops/lowering.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

/// What the masks and windows add to scores of this shape; nothing if there are none.
Value attention_bias(const Call& call, const Dims& shape) {
  Builder& builder = call.builder();
  Value bias;
  const auto add = [&](Value more) { bias = bias ? bias + more : more; };
  const auto allow = [&](Value allowed) { add(select(allowed, 0.0, kMasked)); };
  if (Value mask = call.optional(3)) {
    if (mask.dtype() == DType::kBool) mask = select(mask, 0.0, kMasked);
    if (!is_float(mask.dtype())) mask = cast(mask, DType::kF32);
    const bool cut_short = mask.rank() > 0 && mask.size(-1) < shape[3] && (mask.size(-1) > 1 || call.opset() > 23);
    add(cut_short ? pad(mask, -1, 0, shape[3] - mask.size(-1), filled(builder, kMasked, mask.dtype())) : mask);
  }
  const Value key = positions(builder, shape, 3);
  Value query = positions(builder, shape, 2);
  if (call.optional(4)) query = query + static_cast<double>(call[4].size(2));
  if (call.optional(6)) {
    const Value length = along(call[6], 0, 4);
    query = query + (length - static_cast<double>(shape[2]));
    allow(key < length);
  }
  const auto left = static_cast<double>(call.integer("left_window_size", -1));
  const auto right = call.flag("is_causal") ? 0.0 : static_cast<double>(call.integer("right_window_size", -1));
  if (left >= 0) allow(query - key <= left);
  if (right >= 0) allow(key - query <= right);
  return bias;
}

Values attention(const Call& call) {
  const bool packed = call[0].rank() == 3;
  const auto heads_of = [&](size_t index, std::string_view count) {
    if (!packed && call[index].rank() != 4)
      throw InputError("its input {} has the shape {}", index, to_string(call[index].shape()));
    return packed ? split_heads(call[index], call.integer(count, 0)) : call[index];
  };
  const Value queries = heads_of(0, "q_num_heads");
  Value keys = heads_of(1, "kv_num_heads");
  Value values = heads_of(2, "kv_num_heads");
  if (call.optional(4) || call.optional(5)) {
    keys = concat({call[4], keys}, 2);
    values = concat({call[5], values}, 2);
  }
  const int64_t heads = queries.size(1);
  const auto* scale = call.node().find<float>("scale");
  // The stages, as qk_matmul_output_mode numbers them.
  Values stages = {matmul(queries, matrix_transpose(share_heads(keys, heads))) *
                   (scale != nullptr ? *scale : 1 / std::sqrt(static_cast<double>(queries.size(3))))};
  const float cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  const Value bias = attention_bias(call, stages[0].shape());
  stages.push_back(bias ? stages[1] + bias : stages[1]);

  // A query that may see no key gives zeros. It is let see them all, so that no NaN arises on the way.
  const Value blind =
      bias ? equal(reduce(Scalar::kMax, broadcast(bias, broadcast_shapes(bias.shape(), {1})), {-1}), kMasked) : Value();
  const auto sighted = [&](Value x) { return blind ? select(blind, 0.0, x) : x; };
  const Value weights = softmax(bias ? stages[1] + sighted(bias) : stages[1], {3});
  stages.push_back(sighted(weights));
  // Tensor cores need 16-bit weights, but that is one rounding more than the node is due.
  const Value result = sighted(
      matmul(call.lowering().numerics().exact ? weights : fit(weights, values.dtype()), share_heads(values, heads)));
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages)) throw InputError("its qk_matmul_output_mode is {}", shown);
  return {packed ? join_heads(result) : result, keys, values, stages[shown]};
}

Value rotary_embedding(const Call& call) {
  const bool packed = call[0].rank() == 3;
  const Value x = packed ? split_heads(call[0], call.integer("num_heads", 0)) : call[0];
  const int64_t width = call.flag("rotary_embedding_dim") ? call.integer("rotary_embedding_dim", 0) : x.size(3);
  const auto table = [&](size_t index) { return call.optional(3) ? gather(call[index], 0, call[3]) : call[index]; };
  const Value result = rotate(x, table(1), table(2), width, call.flag("interleaved"));
  return packed ? join_heads(fit(result, call.output_type())) : result;
}

Values linear_attention(const Call& call) {
  const std::string rule = call.text("update_rule", "gated_delta");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  if (!gated && !delta && rule != "linear") throw call.unknown("update_rule");
  const int64_t heads = call.integer(call.flag("v_num_heads") ? "v_num_heads" : "kv_num_heads", 0);
  const int64_t readers = std::max(heads, call.integer("q_num_heads", 0));
  const Value queries = share_heads(split_heads(call[0], call.integer("q_num_heads", 0)), readers);
  const Value keys = share_heads(split_heads(call[1], call.integer("kv_num_heads", 0)), heads);
  const Value values = split_heads(call[2], heads);
  const Value decays = gated ? exp(split_heads(call[4], heads)) : Value();
  const Value rates = delta ? split_heads(call[5], call[5].size(-1)) : Value();
  const double scale =
      call.real("scale", 0) != 0 ? call.real("scale", 0) : 1 / std::sqrt(static_cast<double>(keys.size(3)));

  const Dims shape = {keys.size(0), heads, keys.size(3), values.size(3)};
  Value state = call.optional(3) ? broadcast(call[3], shape) : filled(call.builder(), 0, DType::kF32, shape);
  Values outputs = {filled(call.builder(), 0, DType::kF32, {shape[0], readers, 0, shape[3]})};
  Values states = {slice(unsqueeze(state, 1), 1, 0, 0)};
  for (int64_t token = 0; token < keys.size(2); ++token) {
    const auto row = [&](Value x) { return slice(x, 2, token, 1); };
    const auto column = [&](Value x) { return matrix_transpose(row(x)); };
    if (gated) state = state * column(decays);
    state = state + column(keys) * (delta ? row(rates) * (row(values) - sum(column(keys) * state, {2})) : row(values));
    outputs.push_back(sum(column(queries) * share_heads(state, readers), {2}) * scale);
    states.push_back(unsqueeze(state, 1));
  }
  return {join_heads(concat(outputs, 2)), state, concat(states, 1)};
}

Values causal_convolution(const Call& call) {
  const Value x = call[0];
  const int64_t dilation = call.integer("dilation", 1);
  const int64_t history = (call[1].size(2) - 1) * dilation;
  const Value all =
      call.optional(3) ? concat({call[3], x}, 2) : pad(x, 2, history, 0, filled(call.builder(), 0, x.dtype()));
  Value y = x.size() == 0 ? x : conv(all, call[1], call.optional(2), {{1}, {dilation}, {0}, {0}, x.size(1)});
  const std::string activation = call.text("activation", "none");
  if (activation == "silu" || activation == "swish") {
    y = y * sigmoid(y);
  } else if (activation != "none") {
    throw call.unknown("activation");
  }
  return {y, slice(all, 2, x.size(2), history)};
}

/// Each place of the cache takes the update that falls on it, if there is one.
Value write_to_cache(const Call& call) {
  const Value cache = call[0];
  const Value update = call[1];
  const int64_t axis = call.integer("axis", -2);
  if (update.size() == 0) return cache;
  const auto room = static_cast<double>(cache.size(axis));
  const auto count = static_cast<double>(update.size(axis));
  Value source = positions(call.builder(), cache.shape(), axis);
  if (call.optional(2)) source = source - along(call[2], 0, cache.rank());
  if (call.text("mode", "linear") == "circular")
    source = apply(Scalar::kFmod, apply(Scalar::kFmod, source, room) + room, room);
  const Value inside = clamp(source, 0.0, count - 1);
  return select(equal(source, inside), gather_elements(update, broadcast(inside, cache.shape()), axis), cache);
}

}  // namespace

void add_attention(Operators& ops) {
  ops.add("Attention", attention);
  ops.add("RotaryEmbedding", rotary_embedding);
  ops.add("LinearAttention", linear_attention);
  ops.add("CausalConvWithState", causal_convolution);
  ops.add("TensorScatter", write_to_cache);
}

}  // namespace halfwise
