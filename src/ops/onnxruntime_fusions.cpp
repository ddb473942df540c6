// The operators that ONNX Runtime's optimizers make of a few standard ones, which are lowered as those.
#include "ops/operators.h"

namespace halfwise {
namespace {

using Attributes = decltype(Node::attributes);

/// Lowers a standard operator as a part of the call's node.
Values as_standard(const Call& call, const std::string& op, const Values& inputs, Attributes attributes = {}) {
  const Node part{op, call.node().inputs, call.node().outputs, std::move(attributes)};
  return Operators::all().lower(Call(part, inputs, call.lowering(), call.repeat()));
}

Value with_bias(const Call& call, Value x, size_t index) {
  return call.optional(index) ? call.stored(x + broadcast(call[index], x.shape())) : x;
}

Value exact_gelu(const Call& call, Value x) { return as_standard(call, "Gelu", {x})[0]; }

Value fast_gelu(const Call& call, Value x) {
  return as_standard(call, "Gelu", {x}, {{"approximate", std::string("tanh")}})[0];
}

Value bias_split_gelu(const Call& call) {
  const Value x = with_bias(call, call[0], 1);
  const int64_t half = x.size(-1) / 2;
  return slice(x, -1, 0, half) * exact_gelu(call, slice(x, -1, half, half));
}

Attributes tiny_epsilon(const Call& call) { return {{"epsilon", call.real("epsilon", 1e-12F)}}; }

/// The input plus the skip and any bias, which is the input at `bias`.
Value skip_sum(const Call& call, size_t bias) {
  return call.stored(with_bias(call, call[0], bias) + broadcast(call[1], call[0].shape()));
}

Values skip_layer_normalization(const Call& call) {
  const Value total = skip_sum(call, 4);
  Values outputs = as_standard(call, "LayerNormalization", {total, call[2], call.optional(3)}, tiny_epsilon(call));
  outputs.push_back(total);
  return outputs;
}

Value inverse_rms(Value x, int64_t axis, float epsilon) {
  return 1.0 / sqrt(mean(square(x), sequence(normalize_axis(axis, x.rank()), x.rank())) + epsilon);
}

Values simplified_layer_normalization(const Call& call) {
  return {as_standard(call, "RMSNormalization", call.inputs(), call.node().attributes)[0],
          inverse_rms(call[0], call.integer("axis", -1), call.real("epsilon", 1e-5F))};
}

Values skip_simplified_layer_normalization(const Call& call) {
  const Value total = skip_sum(call, 3);
  const Value inverse = inverse_rms(total, -1, call.real("epsilon", 1e-12F));
  return {as_standard(call, "RMSNormalization", {total, call[2]}, tiny_epsilon(call))[0],
          filled(call.builder(), 0, DType::kF32, inverse.shape()), inverse, total};
}

Values embed_layer_normalization(const Call& call) {
  const Value ids = call[0];
  Value total = gather(call[2], 0, ids);
  if (call.optional(1)) total = call.stored(total + gather(call[4], 0, call[1]));
  total = call.stored(total + (call.optional(8) ? gather(call[3], 0, call[8]) : slice(call[3], 0, 0, ids.size(1))));
  const Value lengths = call.optional(7) ? squeeze(sum(cast(equal(call[7], 1.0), DType::kI32), {1}), 1)
                                         : filled(call.builder(), 0, DType::kI32, {ids.size(0)});
  return {as_standard(call, "LayerNormalization", {total, call[5], call[6]}, tiny_epsilon(call))[0], lengths, total};
}

Value group_norm_of(const Call& call, Value x) {
  const int64_t channels = call.flag("channels_last", true) ? -1 : 1;
  const Value normal =
      as_standard(call, "GroupNormalization", {move_axis(x, channels, 1), call[1], call[2]},
                  {{"num_groups", call.integer("groups", 0)}, {"epsilon", call.real("epsilon", 1e-5F)}})[0];
  return move_axis(call.flag("activation") ? normal * sigmoid(normal) : normal, 1, channels);
}

Values skip_group_norm(const Call& call) {
  const Value skip = call[3].rank() == 2 ? unsqueeze(unsqueeze(call[3], 1), 1) : call[3];
  const Value total = call.stored(with_bias(call, call[0], 4) + broadcast(skip, call[0].shape()));
  return {group_norm_of(call, total), total};
}

Value fused_matmul(const Call& call) {
  const auto operand = [&](size_t index, const std::string& letter) {
    const Value x = call.flag("transBatch" + letter) ? move_axis(call[index], 0, -2) : call[index];
    return call.flag("trans" + letter) && x.rank() > 1 ? matrix_transpose(x) : x;
  };
  const Value product = matmul(operand(0, "A"), operand(1, "B"));
  return call.real("alpha", 1) == 1 ? product : product * call.real("alpha", 1);
}

bool has_standard_activation(const Node& node) {
  const Node activation{node.get<std::string>("activation", "Identity"), {}, {}};
  return activation.is_any({"Clip", "Elu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Relu", "Selu",
                            "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
}

/// FusedConv lists the parameters of its activation, and FusedGemm names them.
Value activated(const Call& call, Value x) {
  const std::string op = call.text("activation", "Identity");
  const auto listed = call.node().get<std::vector<float>>("activation_params", {});
  if (op == "Clip") {
    if (listed.size() != 2) throw InputError("its Clip has {} parameters, but two are needed", listed.size());
    return clamp(x, listed[0], listed[1]);
  }
  Attributes attributes;
  size_t place = 0;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto* named = call.node().find<float>("activation_" + name)) attributes[name] = *named;
    if (place < listed.size()) attributes[name] = listed[place++];
  }
  return as_standard(call, op, {x}, std::move(attributes))[0];
}

Value fused_convolution(const Call& call) {
  const Value y = as_standard(call, "Conv", {call[0], call[1], call.optional(2)}, call.node().attributes)[0];
  return activated(call, call.optional(3) ? y + broadcast(call[3], y.shape()) : y);
}

Value fused_gemm(const Call& call) {
  return activated(call, as_standard(call, "Gemm", {call[0], call[1], call.optional(2)}, call.node().attributes)[0]);
}

Value channels_last_convolution(const Call& call) {
  const Values inputs = {move_axis(call[0], -1, 1), move_axis(call[1], -1, 1), call.optional(2)};
  return move_axis(as_standard(call, "Conv", inputs, call.node().attributes)[0], 1, -1);
}

}  // namespace

void add_onnxruntime_fusions(Operators& ops) {
  ops.add("com.microsoft.Gelu", [](const Call& c) { return exact_gelu(c, c[0]); });
  ops.add("com.microsoft.BiasGelu", [](const Call& c) { return exact_gelu(c, with_bias(c, c[0], 1)); });
  ops.add("com.microsoft.FastGelu", [](const Call& c) { return fast_gelu(c, with_bias(c, c[0], 1)); });
  ops.add("com.microsoft.GemmFastGelu",
          [](const Call& c) { return fast_gelu(c, with_bias(c, c.stored(matmul(c[0], c[1])), 2)); });
  ops.add("com.microsoft.QuickGelu", [](const Call& c) {
    return as_standard(c, "Swish", {c[0]}, {{"alpha", c.real("alpha", 1.702F)}});
  });
  ops.add("com.microsoft.BiasSplitGelu", bias_split_gelu);
  ops.add("com.microsoft.BiasAdd", [](const Call& c) { return with_bias(c, c[0], 1) + c[2]; });
  ops.add("SimplifiedLayerNormalization", simplified_layer_normalization);
  ops.add("com.microsoft.SkipLayerNormalization", skip_layer_normalization);
  ops.add("com.microsoft.SkipSimplifiedLayerNormalization", skip_simplified_layer_normalization);
  ops.add("com.microsoft.EmbedLayerNormalization", embed_layer_normalization);
  ops.add("com.microsoft.GroupNorm", [](const Call& c) { return group_norm_of(c, c[0]); });
  ops.add("com.microsoft.SkipGroupNorm", skip_group_norm);
  ops.add("com.microsoft.FusedMatMul", fused_matmul);
  ops.add("com.microsoft.TransposeMatMul", fused_matmul);
  ops.add("com.microsoft.FusedGemm", fused_gemm);
  ops.add("com.microsoft.FusedConv", fused_convolution);
  ops.add("com.microsoft.NhwcConv", channels_last_convolution);
  ops.limit("com.microsoft.FusedGemm", has_standard_activation);
  ops.limit("com.microsoft.FusedConv", has_standard_activation);
  ops.limit("com.microsoft.SkipGroupNorm", [](const Node& node) { return node.get<int64_t>("channels_last", 1) != 0; });
}

}  // namespace halfwise
