#include "fused_cases.h"

#include <cmath>

#include "program/matmul_conv.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

using enum DType;

Tensor halves(const Dims& shape, unsigned seed, DType dtype = kF16) {
  return random_tensor(shape, seed).converted(dtype);
}

/// Ends a node, as the lowering does: rounds its result, and gives the next instructions another origin.
Value node(Value x, DType dtype = kF16) {
  const Value rounded = fit(x, dtype);
  x.builder().set_origin(fmt::format("node {}", x.builder().size()));
  return rounded;
}

Value weights(Value like, const Dims& shape, int64_t terms = 1) {
  const float size = 2 / std::sqrt(static_cast<float>(terms));
  return like.builder().constant(random_tensor(shape, like.builder().size(), -size, size).converted(like.dtype()));
}

Value linear(Value x, int64_t columns) {
  return node(node(matmul(x, weights(x, {x.size(-1), columns}, x.size(-1))), x.dtype()) + weights(x, {columns}),
              x.dtype());
}

Value convolved(Value x, int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1, int64_t dilation = 1) {
  const int64_t reads = x.size(1) / groups;
  const int64_t pad = (size - 1) / 2 * dilation;
  const Value taps = weights(x, {filters, reads, size, size}, reads * size * size);
  return node(
      conv(x, taps, weights(x, {filters}), {{stride, stride}, {dilation, dilation}, {pad, pad}, {pad, pad}, groups}),
      x.dtype());
}

Value gelu(Value x) { return node(node(x * node(node(apply(Scalar::kErf, node(x / 1.4140625))) + 1.0)) * 0.5); }

Value normalized(Value x, int64_t axis) {
  const Value centered = x - mean(x, {axis});
  return centered * (1.0 / sqrt(mean(square(centered), {axis}) + 1e-5));
}

Value softmax(Value x) {
  const Value powers = exp(x - reduce(Scalar::kMax, x, {-1}));
  return node(powers / sum(powers, {-1}), x.dtype());
}

Value heads_of(Value x, int64_t heads) {
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Value merged(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.size(0), x.size(2), x.size(1) * x.size(3)}); }

/// PyTorch's scaled_dot_product_attention, as it is exported.
Values masked_attention(const Values& in) {
  const Value q = heads_of(linear(in[0], 192), 3);
  const Value k = heads_of(linear(in[0], 192), 3);
  const Value v = heads_of(linear(in[0], 192), 3);
  const Value mask = node(select(in[1] > 0.0, 0.0, -kInf));
  const Value scores = node(matmul(node(q * 0.375), node(matrix_transpose(k) * 0.375)));
  const Value shares = softmax(node(scores + mask));
  return {merged(node(matmul(node(select(is_nan(shares), 0.0, shares)), v)))};
}

Values packed_attention(const Values& in) {
  const Value all = linear(in[0], 240);
  const auto part = [&](int64_t index) { return heads_of(slice(all, 2, index * 80, 80), 2); };
  const DType type = all.dtype();
  return {merged(node(
      matmul(softmax(node(matmul(node(part(0) * 0.125, type), matrix_transpose(part(1))), type)), part(2)), type))};
}

Values cross_attention(const Values& in) {
  const Value scores = node(node(matmul(in[0], matrix_transpose(in[1]))) / 8.0);
  return {node(matmul(softmax(node(scores + in[3])), in[2]))};
}

Values stem(const Values& in) {
  const Value x = node(maximum(convolved(node(in[0]), 24, 7, 2), 0.0));
  const Value windows = patches(x, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}}, filled(x.builder(), -kInf, kF16));
  return {node(reduce(Scalar::kMax, windows, {4, 5}))};
}

Values bottleneck(const Values& in) {
  const Value x = node(maximum(convolved(in[0], 72, 1), 0.0));
  const Value inner = node(maximum(convolved(x, 136, 3, 2), 0.0));
  const Value side = convolved(x, 40, 1, 2);
  return {node(maximum(node(convolved(inner, 40, 3, 1, 1, 2) + side), 0.0))};
}

/// Rotary positions, as Hugging Face's models spell them.
Value rotated(Value x) {
  const int64_t half = x.size(-1) / 2;
  const Value swapped = concat({node(0.0 - slice(x, 3, half, half)), slice(x, 3, 0, half)}, 3);
  return node(node(x * (weights(x, {x.size(2), x.size(3)}, 4))) +
              node(swapped * weights(x, {x.size(2), x.size(3)}, 4)));
}

Value repeated(Value x, int64_t times) {
  return reshape(broadcast(unsqueeze(x, 2), {x.size(0), x.size(1), times, x.size(2), x.size(3)}),
                 {x.size(0), x.size(1) * times, x.size(2), x.size(3)});
}

Value grouped_attention(Value q, Value k, Value v, Value mask) {
  const int64_t times = q.size(1) / k.size(1);
  const Value scores = node(node(matmul(q, matrix_transpose(repeated(k, times)))) * 0.5);
  return node(matmul(softmax(node(scores + mask)), repeated(v, times)));
}

/// A layer of a language model, on one new token of each sequence.
Values decoder_layer(const Values& in) {
  const Value x = node(normalized(in[0], -1));
  const Values heads = {heads_of(linear(x, 384), 6), heads_of(linear(x, 128), 2), heads_of(linear(x, 128), 2)};
  const Value q = rotated(heads[0]);
  const Value k = concat({in[1], rotated(heads[1])}, 2);
  const Value v = concat({in[2], heads[2]}, 2);
  const Value mixed = node(linear(merged(grouped_attention(q, k, v, in[3])), 200) + in[0]);
  const Value y = node(normalized(mixed, -1));
  const Value gate = linear(y, 1688);
  return {node(linear(node(node(gate * node(sigmoid(gate))) * linear(y, 1688)), 200) + mixed), k, v};
}

/// Causal, within a window. It hides all keys from one query, and has a bias in one corner.
Tensor window_mask(int64_t queries, int64_t keys) {
  const Tensor mask = random_tensor({queries, keys}, 40);
  for (int64_t at = 0; at < mask.size(); ++at) {
    const int64_t behind = at / keys + keys - queries - at % keys;
    float& value = mask.elements<float>()[at];
    value = behind < 0 || behind > 400 || at / keys == 5 ? -kInf : at / keys < 200 ? value : 0;
  }
  return mask.converted(kF16);
}

/// Each row has a slope of its own along the keys, and some lie far from 0.
Tensor rising_bias(int64_t queries, int64_t keys) {
  Tensor bias(kF32, {queries, keys});
  for (int64_t at = 0; at < bias.size(); ++at) {
    const int64_t query = at / keys;
    const int64_t slope = query / 16 - 1;
    bias.elements<float>()[at] = query == 69
                                     ? std::numeric_limits<float>::lowest()
                                     : static_cast<float>(slope * (at % keys)) / 14 + (query == 3 ? 3000.0F : 0.0F);
  }
  return bias;
}

Values group_norm(const Values& in) {
  const Value x = convolved(in[0], 24, 1);
  const Value groups = node(normalized(reshape(x, {x.size(0), 6, x.size() / x.size(0) / 6}), -1));
  return {convolved(node(reshape(groups, x.shape()) * weights(x, {24, 1, 1})), 8, 1)};
}

/// A gate on the halves of the channels, and then a pixel shuffle.
Values gate_and_shuffle(const Values& in) {
  const Value both = convolved(in[0], 80, 3);
  const Value wide = convolved(node(slice(both, 1, 0, 40) * slice(both, 1, 40, 40)), 64, 1);
  const Value blocks = transpose(reshape(wide, {2, 16, 2, 2, wide.size(2), wide.size(3)}), {0, 1, 4, 2, 5, 3});
  return {convolved(reshape(blocks, {2, 16, 2 * wide.size(2), 2 * wide.size(3)}), 8, 1)};
}

Values lookups(const Values& in) {
  const Value rows = node(gather(in[0], 0, in[1]) + gather(weights(in[0], {50, 72}), 0, in[1]));
  return {node(normalized(rows, -1)), node(gather(in[0], 1, in[1]) * 2.0), node(sum(gather(in[0], 0, in[1]), {1}))};
}

/// QuantizeLinear and DequantizeLinear, as they are lowered.
Value through_codes(Value x, Value scale, DType type) {
  const auto [low, high] = range_of(type);
  const Value steps = cast(x / scale, x.dtype());
  const Value codes = node(clamp(is_float(type) ? cast(steps, kF32) : apply(Scalar::kRound, steps), low, high), type);
  return node(cast(codes, kF32) * scale, x.dtype());
}

Value quantized(Value x, DType type, double step = 0x1p-5) {
  return through_codes(x, filled(x.builder(), step, x.dtype()), type);
}

/// The scales differ by channel. As powers of two they add no rounding that a GPU would skip.
Value coded_weights(Value like, const Dims& shape, int64_t axis, DType type) {
  std::vector<float> scales(shape[axis]);
  for (size_t channel = 0; channel < scales.size(); ++channel)
    scales[channel] = std::ldexp(1.0F, -9 - static_cast<int>(channel % 3));
  const Value scale = like.builder().constant(Tensor::of_floats(scales, {shape[axis]}).converted(like.dtype()));
  return through_codes(weights(like, shape, element_count(shape) / shape[axis]), along(scale, axis, rank_of(shape)),
                       type == kU8 ? kI8 : type);
}

/// Siblings, of which one has transposed weights and one a quantized result, and a norm that quantizes.
Values coded_linears(const Values& in, DType type) {
  const Value x = quantized(in[0], type, 0x1p-7);
  // Weights take their seeds from their places, which a product of codes would shift.
  const Values all = {coded_weights(x, {x.size(-1), 136}, 1, type), coded_weights(x, {200, x.size(-1)}, 0, type),
                      weights(x, {136})};
  const Value first = node(matmul(x, all[0]));
  const Value second = node(matmul(x, matrix_transpose(all[1])));
  return {node(first + all[2]), quantized(node(maximum(second, 0.0)), type),
          quantized(node(normalized(in[0], -1)), type)};
}

Values coded_convolutions(const Values& in, DType type) {
  const Value x = quantized(in[0], type, 0x1p-7);
  const int64_t channels = x.size(1);
  const Values all = {coded_weights(x, {72, channels, 3, 3}, 0, type), weights(x, {72}),
                      coded_weights(x, {channels, channels, 1, 1}, 0, type), weights(x, {channels})};
  const Value strided = node(conv(x, all[0], all[1], {{2, 2}, {1, 1}, {1, 1}, {1, 1}}));
  const Value pointwise = node(conv(x, all[2], all[3], {{1, 1}, {1, 1}, {0, 0}, {0, 0}}));
  return {strided, quantized(node(maximum(node(pointwise + x), 0.0)), type)};
}

/// Channels that end in half a word, and a SiLU that only a quantizer reads.
Values narrow_coded_convolutions(const Values& in, DType type) {
  const Value x = quantized(in[0], type, 0x1p-7);
  const Values all = {coded_weights(x, {48, 24, 3, 3}, 0, type), weights(x, {48}),
                      coded_weights(x, {24, 24, 1, 1}, 0, type), weights(x, {24})};
  const Value strided = node(conv(x, all[0], all[1], {{2, 2}, {1, 1}, {1, 1}, {1, 1}}));
  const Value pointwise = node(node(conv(x, all[2], all[3], {{1, 1}, {1, 1}, {0, 0}, {0, 0}})) * 2.0);
  return {strided, quantized(node(node(sigmoid(pointwise)) * pointwise), type)};
}

/// A matmul by weights that are codes in blocks, each in a byte as [depth, columns].
Value by_blocks(Value x, int64_t columns, DType type, int64_t block, bool has_zeros) {
  Builder& builder = x.builder();
  const int64_t depth = x.size(-1);
  const auto [low, high] = range_of(type);
  const auto draw = [&, low = static_cast<float>(low), high = static_cast<float>(high)](int64_t rows) {
    return random_tensor({rows, columns}, builder.size() + rows, low, high + 1).converted(type);
  };
  const auto step = static_cast<float>(4 / (high - low) / std::sqrt(depth));
  BlockCodes matrix{columns,
                    depth,
                    block,
                    bits_of(type),
                    {draw(depth), 1, columns},
                    {},
                    low < 0 ? 1 << (bits_of(type) - 1) : 0,
                    random_tensor({depth / block, columns}, builder.size(), -step, step).converted(kF16),
                    1,
                    columns};
  if (has_zeros) matrix.zeros = {draw(depth / block), 1, columns};
  const auto in_blocks = [&](const Tensor& table) {
    return cast(builder.constant(table.reshaped({depth / block, table.shape()[0] * block / depth, columns})), kF32);
  };
  Value codes = in_blocks(matrix.codes.bytes);
  if (has_zeros) codes = codes - in_blocks(matrix.zeros.bytes);
  const Value expanded = reshape(codes * in_blocks(matrix.scales), {depth, columns});
  if (builder.has_block_codes()) builder.note_codes(expanded, std::move(matrix), 0);
  const Value rounded = node(expanded);
  const Value product = node(matmul(x, rounded));
  // Weights take their seeds from their places, and a matmul of codes has two more instructions.
  for (int more = builder.has_block_codes() ? 0 : 2; more > 0; --more) builder.constant(Tensor::scalar(0, kF16));
  return product;
}

/// Siblings, a gated unit and a long sum.
Values coded_layer(const Values& in, DType type, int64_t block, bool has_zeros) {
  const auto times = [&](Value x, int64_t columns) { return by_blocks(x, columns, type, block, has_zeros); };
  const Value x = node(normalized(in[0], -1));
  const Values siblings = {times(x, 200), times(x, 4603)};
  const Value y = node(normalized(node(in[0] * in[0]), -1));
  const Value gate = times(y, 2368);
  const Value hidden = node(node(gate * node(sigmoid(gate))) * times(y, 2368));
  return {node(times(hidden, in[0].size(-1)) + in[0]), siblings[0], siblings[1]};
}

Tensor with_masked_row(Tensor mask) {
  std::ranges::fill(mask.elements<float>().first(mask.shape().back()), -1.0F);
  return mask;
}

Tensor with_special_values(const Tensor& tensor) {
  const std::span<float> values = tensor.elements<float>();
  values[3] = kNan;
  values[values.size() / 2] = kInf;
  values.back() = -kInf;
  return tensor.converted(kF16);
}

}  // namespace

Program FusedCase::program(std::vector<DType> quantized_types) const {
  const std::unique_ptr<Builder> builder = cpu_devices().builder(inputs, cpu_devices().cpu());
  builder->allow_block_codes(!quantized_types.empty());
  builder->allow_quantized_operands(std::move(quantized_types));
  builder->set_origin("first node");
  return builder->finish(outputs(builder->inputs())).program;
}

const std::vector<FusedCase>& fused_cases() {
  static const std::vector<FusedCase> kCases = {
      {"FeedForward",
       {halves({3, 101, 136}, 1)},
       [](const Values& in) {
         return Values{node(normalized(node(linear(gelu(linear(in[0], 1096)), 136) + in[0]), -1))};
       },
       {"tiles", "tiles", "rows"}},
      {"ManyTiles",
       {halves({20000, 200}, 2, kBF16)},
       [](const Values& in) { return Values{linear(in[0], 136)}; },
       {"tiles"}},
      {"Fp32Result",
       {halves({70, 64}, 3), random_tensor({70, 43}, 4)},
       [](const Values& in) {
         const Value total = node(node(matmul(in[0], weights(in[0], {64, 43}, 64)), kF32) + in[1], kF32);
         return Values{total, node(total)};
       },
       {"tiles"}},
      {"Fp32Convolutions",
       {with_special_values(random_tensor({2, 3, 37, 41}, 56)).converted(kF32)},
       [](const Values& in) {
         const Value x = convolved(in[0], 72, 3);
         return Values{convolved(node(maximum(convolved(x, 136, 3, 2), 0.0), kF32), 20, 1), convolved(x, 12, 1)};
       },
       {"patches", "warps", "warps", "warps"}},
      {"Fp32Linears",
       {random_tensor({3, 1096}, 57)},
       [](const Values& in) {
         const Value x = node(normalized(in[0], -1), kF32);
         return Values{linear(node(sigmoid(linear(x, 72)) * linear(x, 72), kF32), 43)};
       },
       {"normalizing", "thin"}},
      {"SpecialValues",
       {with_special_values(random_tensor({2, 16, 9, 11}, 5))},
       [](const Values& in) { return Values{node(maximum(convolved(in[0], 16, 3), 0.0))}; },
       {"elementwise", "patches"}},
      {"MaskedAttention",
       {halves({2, 150, 64}, 6), with_masked_row(random_tensor({2, 1, 150, 150}, 7))},
       masked_attention,
       {"tiles", "elementwise", "attention"}},
      {"PackedAttention", {halves({3, 197, 48}, 8, kBF16)}, packed_attention, {"tiles", "attention"}},
      {"CrossAttention",
       {halves({5, 3, 128}, 9), halves({5, 296, 128}, 10), halves({5, 296, 96}, 11), halves({296}, 12)},
       cross_attention,
       {"attention"}},
      {"ShortAttention",
       {halves({300, 70, 32}, 24), halves({300, 40, 32}, 25), halves({300, 40, 32}, 26), halves({40}, 27)},
       cross_attention,
       {"attention"}},
      {"AttentionInWindows",
       {halves({700, 3, 49, 32}, 58), halves({700, 3, 49, 32}, 59), halves({700, 3, 49, 32}, 60)},
       [](const Values& in) { return cross_attention({in[0], in[1], in[2], weights(in[0], {3, 49, 49})}); },
       {"attention"}},
      {"ManyHeads",
       {halves({290, 197, 64}, 61), halves({290, 150, 64}, 62), halves({290, 150, 64}, 63), halves({150}, 64)},
       cross_attention,
       {"attention"}},
      {"MixedAttention",
       {random_tensor({5, 70, 64}, 65, -3, 3), random_tensor({5, 150, 64}, 66, -3, 3),
        with_special_values(random_tensor({5, 150, 40}, 67)).converted(kF32), halves({5, 150, 64}, 68)},
       [](const Values& in) {
         const auto attended = [](Value q, Value k, Value v) {
           const Value shares = softmax(node(node(matmul(q, matrix_transpose(k)), kF32) * 0.125, kF32));
           return node(matmul(node(shares, v.dtype()), v), v.dtype());
         };
         return Values{attended(in[0], in[1], in[2]), attended(in[0], in[1], in[3]), attended(in[3], in[3], in[2])};
       },
       {"attention", "attention", "attention"}},
      {"Stem", {random_tensor({2, 3, 45, 51}, 13)}, stem, {"patches", "elementwise", "rows"}},
      {"Bottleneck", {halves({3, 20, 23, 17}, 14)}, bottleneck, {"tiles", "tiles", "tiles", "tiles"}},
      {"FewChannels",
       {with_special_values(random_tensor({2, 8, 75, 90}, 69))},
       [](const Values& in) {
         const Value x = convolved(convolved(in[0], 96, 5, 1, 1, 2), 13, 3);
         return Values{convolved(convolved(x, 32, 3), 3, 3, 2)};
       },
       {"elementwise", "patches", "tiles", "patches", "tiles"}},
      {"SmallMatmuls",
       {halves({3, 5, 4}, 70), random_tensor({3, 7, 33}, 71)},
       [](const Values& in) { return Values{gelu(linear(in[0], 12)), matmul(in[1], matrix_transpose(in[1]))}; },
       {"sums", "sums"}},
      {"Depthwise",
       {halves({2, 24, 19, 21}, 15)},
       [](const Values& in) { return Values{node(sigmoid(convolved(convolved(in[0], 24, 3, 1, 24), 12, 5, 2, 3)))}; },
       {"elementwise", "depthwise", "direct"}},
      {"WideDepthwise",
       {with_special_values(random_tensor({2, 12, 29, 31}, 32))},
       [](const Values& in) { return Values{convolved(node(convolved(in[0], 12, 7, 1, 12) + in[0]), 12, 5, 2, 12)}; },
       {"elementwise", "depthwise", "depthwise"}},
      {"DecoderLayer",
       {halves({2, 1, 200}, 33), halves({2, 2, 700, 64}, 34), halves({2, 2, 700, 64}, 35), halves({701}, 36)},
       decoder_layer,
       {"normalizing", "elementwise", "attention", "thin", "normalizing", "thin"}},
      {"WindowedAttention",
       {halves({2, 4, 530, 32}, 37), halves({2, 2, 651, 32}, 38),
        with_special_values(random_tensor({2, 2, 651, 32}, 39)), window_mask(530, 651)},
       [](const Values& in) { return Values{grouped_attention(in[0], in[1], in[2], in[3])}; },
       {"attention"}},
      {"ConstantMask",
       {halves({1, 2, 640, 128}, 41), with_special_values(random_tensor({1, 2, 640, 128}, 42)),
        halves({1, 2, 640, 128}, 43)},
       [](const Values& in) {
         const auto attended = [&](Value keys) {
           return grouped_attention(in[0], keys, in[2], keys.builder().constant(window_mask(640, 640)));
         };
         return Values{attended(in[1]), attended(in[2])};
       },
       {"attention", "attention"}},
      {"RisingScores",
       {halves({2, 2, 70, 64}, 50), halves({2, 2, 300, 64}, 51), halves({2, 2, 300, 64}, 52), rising_bias(70, 300)},
       [](const Values& in) {
         const Value scores = node(node(matmul(in[0], matrix_transpose(in[1])), kF32) + in[3], kF32);
         return Values{node(matmul(node(softmax(scores)), in[2]))};
       },
       {"attention"}},
      {"GroupNorm",
       {halves({2, 16, 50, 47}, 44)},
       group_norm,
       {"elementwise", "tiles", "rows", "rows", "rows", "rows", "elementwise", "tiles"}},
      {"GateAndShuffle", {halves({2, 16, 13, 17}, 45)}, gate_and_shuffle, {"elementwise", "tiles", "tiles", "tiles"}},
      {"AlongAnAxis",
       {random_tensor({3, 2500}, 48), random_tensor({3, 2}, 49)},
       [](const Values& in) {
         const Value places = int_vector(in[0].builder(), {7, -1});
         return Values{scan(Scalar::kAdd, in[1], 1), scatter(in[0], 1, places, in[1], Scalar::kAdd),
                       cast(slice(sort_positions(in[0], 1, true), 1, 0, 40), kF32)};
       },
       {"scan", "elementwise", "scatter", "sort", "elementwise"}},
      {"Lookups",
       {halves({50, 72}, 46), random_tensor({31, 3}, 47, -50, 50).converted(kI64)},
       lookups,
       {"rows", "elementwise", "rows"}},
      {"MixedNorm",
       {random_tensor({37, 772}, 16), halves({37, 772}, 17)},
       [](const Values& in) {
         const Value total = node(in[0] + in[1], kF32);
         return Values{total, node(node(normalized(total, -1) * weights(in[0], {772}), kF32))};
       },
       {"rows"}},
      {"ChannelsFirstNorm",
       {halves({2, 48, 20, 28}, 18)},
       [](const Values& in) { return Values{node(normalized(in[0], 1))}; },
       {"rows"}},
      {"LongRows",
       {halves({2, 300001}, 19), halves({70001, 24}, 20)},
       [](const Values& in) {
         return Values{node(in[0] / sqrt(mean(square(in[0]), {1}))), node(sqrt(mean(square(in[1]), {0})))};
       },
       {"rows", "elementwise", "rows"}},
      {"TwoMoments",
       {halves({2, 70001, 24}, 72)},
       [](const Values& in) {
         const Value shifted = in[0] - slice(in[0], 1, 5, 1);
         return Values{mean(shifted, {1}), mean(square(shifted), {1})};
       },
       {"rows"}},
      {"ChannelAttention",
       {halves({2, 24, 9000}, 22), halves({2, 24, 9000}, 23)},
       [](const Values& in) {
         const Value shares = softmax(node(node(matmul(in[0], matrix_transpose(in[1]))) * 0.03125));
         return Values{matrix_transpose(node(matmul(shares, in[1])))};
       },
       {"cuBLASLt", "rows", "cuBLASLt"}},
      {"Int8Linears",
       {halves({3, 101, 400}, 28)},
       [](const Values& in) { return coded_linears(in, kI8); },
       {"elementwise", "tiles", "rows"},
       0x1p-5},
      {"Fp8Linears",
       {halves({3, 101, 400}, 29)},
       [](const Values& in) { return coded_linears(in, kF8E4M3); },
       {"elementwise", "tiles", "rows"},
       0x1p-2},
      {"QuantizedScores",
       {halves({2, 70, 32}, 77), halves({2, 40, 32}, 78), halves({2, 40, 32}, 79)},
       [](const Values& in) {
         const Value scores = quantized(node(matmul(in[0], matrix_transpose(in[1]))), kI8, 0x1p-9);
         return Values{node(matmul(softmax(scores), in[2]))};
       },
       {"attention"}},
      {"Int8Convolutions",
       {halves({3, 48, 23, 17}, 30)},
       [](const Values& in) { return coded_convolutions(in, kI8); },
       {"elementwise", "patches", "tiles"},
       0x1p-5},
      {"NarrowInt8Convolutions",
       {halves({3, 24, 23, 19}, 73)},
       [](const Values& in) { return narrow_coded_convolutions(in, kI8); },
       {"elementwise", "patches", "patches"},
       0x1p-5},
      {"UnsignedLinears",
       {random_tensor({3, 101, 400}, 75, -0.5, 2.5).converted(kF16)},
       [](const Values& in) { return coded_linears(in, kU8); },
       {"elementwise", "tiles", "rows"},
       0x1p-5},
      {"NarrowUnsignedConvolutions",
       {random_tensor({2, 24, 21, 19}, 76, -0.5, 2.5).converted(kF16)},
       [](const Values& in) { return narrow_coded_convolutions(in, kU8); },
       {"elementwise", "patches", "patches"},
       0x1p-5},
      {"NarrowFp8Convolutions",
       {halves({2, 24, 13, 17}, 74)},
       [](const Values& in) { return narrow_coded_convolutions(in, kF8E4M3); },
       {"elementwise", "patches", "patches"},
       0x1p-1},
      {"Fp8Convolutions",
       {halves({2, 144, 13, 17}, 31)},
       [](const Values& in) { return coded_convolutions(in, kF8E4M3); },
       {"elementwise", "tiles", "tiles"},
       0x1p-1},
      {"FourBitWeights",
       {halves({3, 192}, 53)},
       [](const Values& in) { return coded_layer(in, kI4, 32, false); },
       {"normalizing", "normalizing", "coded"}},
      {"FourBitWeightsOnManyRows",
       {with_special_values(random_tensor({75, 192}, 54))},
       [](const Values& in) { return coded_layer(in, kU4, 16, true); },
       {"rows", "tiles", "rows", "tiles", "tiles"}},
      {"EightBitWeights",
       {halves({11, 192}, 55)},
       [](const Values& in) { return coded_layer(in, kI8, 64, true); },
       {"rows", "coded", "rows", "coded", "coded"}},
      {"WideSoftmax",
       {halves({300, 9001}, 21)},
       [](const Values& in) { return Values{node(softmax(in[0]) * 1000.0)}; },
       {"rows"}},
  };
  return kCases;
}

}  // namespace halfwise
