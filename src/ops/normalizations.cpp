// Normalizations. Their statistics are in FP32 whatever the node's type, as all arithmetic inside a node is.
#include "ops/lowering.h"
#include "ops/operators.h"

namespace halfwise {
namespace {

float epsilon_of(const Call& call) { return call.real("epsilon", 1e-5F); }

struct Standardized {
  Value value;
  Value mean;
  Value inverse_deviation;
};

Standardized standardize(Value x, const Dims& axes, float epsilon) {
  const Value average = mean(x, axes);
  const Value centered = x - average;
  const Value inverse = 1.0 / sqrt(mean(square(centered), axes) + epsilon);
  return {centered * inverse, average, inverse};
}

/// An engine reads a large 16-bit image once for both moments. About one of its elements they do not cancel by more
/// than FP32 can spare.
Value standardize_image(const Call& call, Value x, const Dims& axes) {
  constexpr int64_t kFewest = 1 << 14;
  if (call.lowering().numerics().exact || !is_half(call.output_type()) ||
      element_count(permuted(x.shape(), axes)) <= kFewest)
    return standardize(x, axes, epsilon_of(call)).value;
  Value pivot = x;
  for (const int64_t axis : axes) pivot = slice(pivot, axis, x.size(axis) / 2, 1);
  const Value shifted = x - pivot;
  const Value offset = mean(shifted, axes);
  const Value variance = maximum(mean(square(shifted), axes) - square(offset), 0.0);
  return (x - (pivot + offset)) * (1.0 / sqrt(variance + epsilon_of(call)));
}

Dims trailing_axes(const Call& call) {
  return sequence(normalize_axis(call.integer("axis", -1), call[0].rank()), call[0].rank());
}

/// Input `index`, shaped to broadcast along the channels.
Value per_channel(const Call& call, size_t index) {
  Dims shape = call[index].shape();  // before opset 9 it may have the spatial axes too
  shape.resize(std::max<int64_t>(call[0].rank() - 1, 1), 1);
  return reshape(call[index], shape);
}

Value batch_normalization(const Call& call) {
  if (call.flag("training_mode")) throw InputError("it is in training mode; export the model after model.eval()");
  const Value factor = per_channel(call, 1) / sqrt(per_channel(call, 4) + epsilon_of(call));
  return (call[0] - per_channel(call, 3)) * factor + per_channel(call, 2);
}

Values layer_normalization(const Call& call) {
  const auto [value, average, inverse] = standardize(call[0], trailing_axes(call), epsilon_of(call));
  return {call.optional(2) ? value * call[1] + call[2] : value * call[1], average, inverse};
}

Value rms_normalization(const Call& call) {
  return call[0] * (1.0 / sqrt(mean(square(call[0]), trailing_axes(call)) + epsilon_of(call))) * call[1];
}

Value instance_normalization(const Call& call) {
  return standardize_image(call, call[0], sequence(2, call[0].rank())) * per_channel(call, 1) + per_channel(call, 2);
}

Value group_normalization(const Call& call) {
  const Value x = call[0];
  const int64_t groups = call.integer("num_groups", 0);
  if (groups < 1 || x.size(1) % groups != 0) throw InputError("{} channels do not make {} groups", x.size(1), groups);
  const Value grouped = reshape(x, {x.size(0), groups, x.size(1) / groups, element_count(x.shape(), 2, x.rank())});
  // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
  const auto affine = [&](size_t index) { return reshape(call[index], {groups, call[index].size() / groups, 1}); };
  return reshape(standardize_image(call, grouped, {2, 3}) * affine(1) + affine(2), x.shape());
}

Value lp_normalization(const Call& call) {
  const Dims axes = {call.integer("axis", -1)};
  const Value norm = call.integer("p", 2) == 1 ? sum(abs(call[0]), axes) : sqrt(sum(square(call[0]), axes));
  return select(equal(norm, 0.0), 0.0, call[0] / norm);
}

Value mean_variance_normalization(const Call& call) {
  Dims axes = call.ints("axes", {0, 2, 3});
  if (axes.empty()) axes = sequence(0, call[0].rank());
  const Value centered = call[0] - mean(call[0], axes);
  return centered / (sqrt(mean(square(centered), axes)) + call.real("epsilon", 1e-9F));
}

Value local_response_normalization(const Call& call) {
  const int64_t size = call.integer("size", 0);
  const Value squares = pad(square(call[0]), 1, (size - 1) / 2, size / 2, filled(call.builder(), 0, DType::kF32));
  const Value neighbours = squeeze(mean(window(squares, 1, size, 1, 1), {-1}), -1);
  return call[0] /
         apply(Scalar::kPow, neighbours * call.real("alpha", 1e-4F) + call.real("bias", 1), call.real("beta", 0.75F));
}

}  // namespace

void add_normalizations(Operators& ops) {
  ops.add("BatchNormalization", batch_normalization);
  ops.add("LayerNormalization", layer_normalization);
  ops.add("RMSNormalization", rms_normalization);
  ops.add("InstanceNormalization", instance_normalization);
  ops.add("GroupNormalization", group_normalization);
  ops.add("LpNormalization", lp_normalization);
  ops.add("MeanVarianceNormalization", mean_variance_normalization);
  ops.add("LRN", local_response_normalization);
}

}  // namespace halfwise
