// ONNX Runtime's own attention operators. They round where its CUDA kernels store a tensor.
#include <cmath>
#include <utility>

#include "base/text.h"
#include "ops/heads.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

struct Heads {
  Value queries;
  Value keys;
  Value values;
};

double score_scale(const Call& call, Value queries) {
  const float given = call.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<double>(queries.size(3)));
}

/// Which keys a mask shows, to broadcast over scores of this shape. A vector holds where each sequence ends, and then
/// perhaps where each starts. Other ranks hold a flag for each key.
Value shown_by(Value mask, const Dims& scores) {
  const int64_t batch = scores[0];
  if (mask.rank() == 2) return unsqueeze(unsqueeze(mask, 1), 1) > 0.0;
  if (mask.rank() == 3) return unsqueeze(mask, 1) > 0.0;
  if (mask.rank() == 4) return slice(slice(mask, 2, scores[3] - scores[2], scores[2]), 3, 0, scores[3]) > 0.0;
  if (mask.rank() != 1 || (mask.size() != batch && mask.size() != 2 * batch && mask.size() != 3 * batch + 2))
    throw InputError("its mask has the shape {}, for a batch of {}", to_string(mask.shape()), batch);
  const Value key = positions(mask.builder(), scores, 3);
  const Value before_end = key < along(slice(mask, 0, 0, batch), 0, 4);
  return mask.size() == 2 * batch ? minimum(before_end, key >= along(slice(mask, 0, batch, batch), 0, 4)) : before_end;
}

/// What Attention and MultiHeadAttention do with their heads.
Value attend(const Call& call, const Heads& heads, Value mask, Value bias) {
  const double scale = score_scale(call, heads.queries);
  Value scores = matmul(heads.queries, matrix_transpose(heads.keys));
  const Dims shape = scores.shape();
  // Only the unfused kernels store the scores. They take every mask of flags, beside which they scale afterwards. Most
  // GPUs and versions also need them for a mask of lengths, and for a bias whose rows are not aligned.
  constexpr int64_t kAlignment = 8;
  if (mask && mask.rank() > 1) {
    scores = call.stored(scores, true) * scale;
  } else if (mask || (bias && shape[2] % kAlignment != 0)) {
    scores = call.stored(scores * scale, true);
  } else {
    scores = scores * scale;
  }
  if (bias) scores = scores + broadcast(bias, shape);
  if (mask)
    scores = scores + broadcast(select(shown_by(mask, shape), 0.0, call.real("mask_filter_value", -1e4F)), shape);
  if (call.flag("unidirectional")) {
    const Value ahead = positions(call.builder(), shape, 3) - positions(call.builder(), shape, 2);
    scores = scores + select(ahead <= static_cast<double>(shape[3] - shape[2]), 0.0, kMasked);
  }
  return join_heads(matmul(call.stored(softmax(scores, {3})), heads.values));
}

Values packed_attention(const Call& call) {
  Value all = call.stored(matmul(call[0], call[1]));
  if (call.optional(2)) all = call.stored(all + call[2]);
  const Dims widths = call.per_axis("qkv_hidden_sizes", 3, all.size(-1) / 3);
  if (widths[0] + widths[1] + widths[2] != all.size(-1))
    throw InputError("its weights have {} columns, for Q, K and V of {}", all.size(-1), to_string(widths));
  const auto part = [&](int64_t start, int64_t width) {
    return split_heads(slice(all, -1, start, width), call.integer("num_heads", 0));
  };
  Heads heads{part(0, widths[0]), part(widths[0], widths[1]), part(widths[0] + widths[1], widths[2])};
  if (const Value past = call.optional(4)) {
    heads.keys = concat({squeeze(slice(past, 0, 0, 1), 0), heads.keys}, 2);
    heads.values = concat({squeeze(slice(past, 0, 1, 1), 0), heads.values}, 2);
  }
  return {attend(call, heads, call.optional(3), call.optional(5)),
          widths[1] == widths[2] ? stack({heads.keys, heads.values}, 0) : Value()};
}

Values multi_head_attention(const Call& call) {
  const int64_t count = call.integer("num_heads", 0);
  // Packed inputs are [batch, tokens, heads, 2 or 3, width].
  const auto unpacked = [](Value x, int64_t place) {
    return transpose(squeeze(slice(x, 3, place, 1), 3), {0, 2, 1, 3});
  };
  int64_t bias_start = 0;
  const auto input = [&](int64_t place) {
    if (place > 0 && call.optional(1) && call[1].rank() == 4) return call[place];  // already heads, with their bias
    const bool in_key = place > 0 && call.optional(1) && call[1].rank() == 5;
    const Value x = call[0].rank() == 5 ? unpacked(call[0], place)
                    : in_key            ? unpacked(call[1], place - 1)
                                        : split_heads(call[place], count);
    if (!call.optional(3)) return x;
    const int64_t width = x.size(1) * x.size(3);
    const Value bias = slice(call[3], 0, std::exchange(bias_start, bias_start + width), width);
    return call.stored(x + reshape(bias, {x.size(1), 1, x.size(3)}));
  };
  Heads heads{input(0), input(1), input(2)};
  if (call.optional(6) || call.optional(7)) {
    heads.keys = concat({call[6], heads.keys}, 2);
    heads.values = concat({call[7], heads.values}, 2);
  }
  return {attend(call, heads, call.optional(4), call.optional(5)), heads.keys, heads.values};
}

/// A cache of `room` places: the first `start` of each sequence from `past`, then the new tokens, then zeros.
Value appended(Value past, Value fresh, Value start, int64_t room) {
  Builder& builder = fresh.builder();
  const Dims shape = {fresh.size(0), fresh.size(1), room, fresh.size(3)};
  const Value source = positions(builder, shape, 2) - start;
  const Value inside = clamp(source, 0.0, static_cast<double>(fresh.size(2) - 1));
  const Value cache = select(equal(source, inside), gather_elements(fresh, broadcast(inside, shape), 2), 0.0);
  if (!past || past.size() == 0) return cache;
  return select(source < 0.0, pad(past, 2, 0, room - past.size(2), filled(builder, 0, past.dtype())), cache);
}

Heads grouped_heads(const Call& call) {
  const int64_t readers = call.integer("num_heads", 0);
  const int64_t shared = call.integer("kv_num_heads", 0);
  if (call.optional(1))
    return {split_heads(call[0], readers), split_heads(call[1], shared), split_heads(call[2], shared)};
  const Value all = split_heads(call[0], readers + 2 * shared);
  return {slice(all, 1, 0, readers), slice(all, 1, readers, shared), slice(all, 1, readers + shared, shared)};
}

Values group_query_attention(const Call& call) {
  Builder& builder = call.builder();
  Heads heads = grouped_heads(call);
  const int64_t batch = heads.queries.size(0);
  const int64_t tokens = heads.queries.size(2);
  const int64_t total = call.known_int(6);
  if (tokens == 0 || total < tokens) throw InputError("it has {} new tokens, of {} in all", tokens, total);
  // A first prompt is padded on the right. Later tokens end where their sequence does.
  const Value length = reshape(cast(call[5], DType::kI64), {batch, 1, 1, 1}) + 1.0;
  const Value start =
      total == tokens ? filled(builder, 0, DType::kI64, length.shape()) : length - static_cast<double>(tokens);
  const Value query = start + positions(builder, heads.queries.shape(), 2);
  if (call.flag("do_rotary")) {
    const Value places = call.optional(9) ? call[9] : reshape(query, {batch, tokens});
    const Value cosines = gather(call[7], 0, places);
    const Value sines = gather(call[8], 0, places);
    for (Value* x : {&heads.queries, &heads.keys})
      *x = call.stored(rotate(*x, cosines, sines, 2 * cosines.size(-1), call.flag("rotary_interleaved")));
  }
  const int64_t room = std::max(total, call.optional(3) ? call[3].size(2) : 0);
  const Value keys = appended(call.optional(3), heads.keys, start, room);
  const Value values = appended(call.optional(4), heads.values, start, room);
  const auto in_use = [&](Value cache) { return share_heads(slice(cache, 2, 0, total), heads.queries.size(1)); };

  Value scores = matmul(heads.queries, matrix_transpose(in_use(keys))) * score_scale(call, heads.queries);
  if (const float cap = call.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  if (call.optional(10)) scores = scores + broadcast(slice(call[10], -1, 0, total), scores.shape());
  const Value key = positions(builder, scores.shape(), 3);
  const Value last = call.flag("causal", true) ? minimum(query, length - 1.0) : length - 1.0;
  Value shown = key <= last;
  if (const int64_t window = call.integer("local_window_size", -1); window > 0)
    shown = minimum(shown, last - key < static_cast<double>(window));
  scores = scores + select(shown, 0.0, kMasked);
  // A sink is the score of one more key, whose value is 0.
  if (call.optional(11) || call.integer("smooth_softmax", 0) == 1) {
    const Value sink = call.optional(11) ? cast(along(call[11], 1, 4), DType::kF32) : filled(builder, 0, DType::kF32);
    scores = concat({scores, broadcast(sink, {batch, scores.size(1), tokens, 1})}, 3);
  }
  const Value weights = call.stored(slice(softmax(scores, {3}), 3, 0, total));
  return {join_heads(matmul(weights, in_use(values))), keys, values};
}

Value rotary_by_positions(const Call& call) {
  const bool packed = call[0].rank() == 3;
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const int64_t width = given > 0 ? given : 2 * call[2].size(-1);
  const int64_t heads =
      call.flag("num_heads") ? call.integer("num_heads", 0) : call[0].size(-1) / std::max<int64_t>(width, 1);
  const Value x = packed ? split_heads(call[0], heads) : call[0];
  // A single position is that of the first token.
  const Value places =
      call[1].rank() < 2 ? reshape(call[1], {1, 1}) + positions(call.builder(), {1, x.size(2)}, 1) : call[1];
  const Value result =
      rotate(x, gather(call[2], 0, places), gather(call[3], 0, places), width, call.flag("interleaved"));
  return packed ? join_heads(fit(result, call.output_type())) : result;
}

/// The part of an operator that is lowered. These grow with each release of the runtime, so all else is foreign.
struct Coverage {
  size_t inputs;
  size_t outputs;
  std::string_view attributes;
  std::string_view switched_off;  // those that may be there as 0 or "NONE"

  [[nodiscard]] bool has(const Node& node) const {
    const auto ends_by = [](const std::vector<std::string>& names, size_t count) {
      return names.size() <= count ||
             std::ranges::all_of(std::span(names).subspan(count), [](const std::string& name) { return name.empty(); });
    };
    const auto is_covered = [&](const auto& attribute) {
      const std::string& name = attribute.first;
      const bool off = node.get<int64_t>(name, 1) == 0 || node.get<std::string>(name, "") == "NONE";
      return std::ranges::count(split(attributes, ' '), name) > 0 ||
             (off && std::ranges::count(split(switched_off, ' '), name) > 0);
    };
    return ends_by(node.inputs, inputs) && ends_by(node.outputs, outputs) &&
           std::ranges::all_of(node.attributes, is_covered);
  }
};

constexpr Coverage kPackedCoverage{6, 2, "num_heads scale unidirectional mask_filter_value qkv_hidden_sizes",
                                   "do_rotary rotary_embedding_dim past_present_share_buffer"};
constexpr Coverage kMultiHeadCoverage{8, 3, "num_heads scale unidirectional mask_filter_value", ""};
constexpr Coverage kGroupQueryCoverage{
    12, 3,
    "num_heads kv_num_heads scale softcap causal local_window_size do_rotary rotary_interleaved smooth_softmax "
    "qk_norm_epsilon",
    "qk_output k_quant_type v_quant_type kv_cache_bit_width sliding_window_cache"};
constexpr Coverage kRotaryCoverage{4, 1, "num_heads rotary_embedding_dim interleaved scale", "is_packed_batching"};

}  // namespace

void add_onnxruntime_attention(Operators& ops) {
  ops.add("com.microsoft.Attention", packed_attention);
  ops.add("com.microsoft.MultiHeadAttention", multi_head_attention);
  ops.add("com.microsoft.GroupQueryAttention", group_query_attention);
  ops.add("com.microsoft.RotaryEmbedding", rotary_by_positions);
  ops.limit("com.microsoft.Attention", [](const Node& node) { return kPackedCoverage.has(node); });
  ops.limit("com.microsoft.MultiHeadAttention", [](const Node& node) { return kMultiHeadCoverage.has(node); });
  ops.limit("com.microsoft.GroupQueryAttention", [](const Node& node) { return kGroupQueryCoverage.has(node); });
  ops.limit("com.microsoft.RotaryEmbedding",
            [](const Node& node) { return kRotaryCoverage.has(node) && node.get("scale", 1.0F) == 1; });
}

}  // namespace halfwise
