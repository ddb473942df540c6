// ONNX Runtime's operators on weights of a few bits, which have a scale for each block of a row.
#include "ops/operators.h"
#include "ops/packed_codes.h"

namespace halfwise {
namespace {

/// The codes in bytes [rows, ...] as FP32 [rows, places in a byte, ...], which keeps neighbouring bytes together.
Value code_planes(Value bytes, int64_t bits) {
  const Value numbers = unsqueeze(bytes.builder().packed(cast(bytes, DType::kF32)), 1);
  if (bits == 8) return numbers;
  std::vector<float> shifts;
  for (int64_t low = 0; low < 8; low += bits) shifts.push_back(1.0F / static_cast<float>(1 << low));
  const Value shift = bytes.builder().constant(Tensor::of_floats(shifts, {std::ssize(shifts)}));
  const Value shifted = floor(numbers * along(shift, 1, numbers.rank()));
  const auto codes = static_cast<double>(1 << bits);
  return shifted - floor(shifted * (1 / codes)) * codes;
}

/// Weights as [rows, places in a byte, blocks, bytes of a block]. `zeros` may be omitted.
Value weight_planes(Value bytes, Value scales, Value zeros, int64_t bits, int64_t block) {
  const int64_t rows = bytes.size(0);
  const int64_t blocks = scales.size() / rows;
  const auto by_block = [&](Value x) { return reshape(x, {rows, 1, blocks, 1}); };
  if (zeros && !is_float(zeros.dtype())) {
    const Value planes = code_planes(reshape(zeros, {rows, zeros.size() / rows}), bits);
    zeros = slice(reshape(matrix_transpose(planes), {rows, planes.size() / rows}), 1, 0, blocks);
  }
  const Value codes = code_planes(reshape(bytes, {rows, blocks, block * bits / 8}), bits);
  return (zeros ? codes - by_block(zeros) : codes - static_cast<double>(1 << (bits - 1))) * by_block(scales);
}

/// MatMulNBits's weights [depth, filters] for a back end that reads their codes; nothing if it cannot.
Value coded_weights(const Call& call, Value planes, int64_t bits, int64_t block) {
  Builder& builder = call.builder();
  const Value zeros = call.optional(3);
  if (!builder.has_block_codes() || !builder.is_static(planes) || call[0].dtype() != DType::kF16 ||
      call.output_type() != DType::kF16 || builder.is_static(call[0]) || (zeros && is_float(zeros.dtype())))
    return {};
  BlockCodes matrix;
  matrix.filters = planes.size(0);
  matrix.depth = planes.size() / matrix.filters;
  matrix.block = block;
  matrix.bits = static_cast<int>(bits);
  matrix.common_zero = 1 << (bits - 1);
  const auto table = [&](Value x) {
    return CodeTable{builder.known(x), x.size() / matrix.filters, 1, 8 / matrix.bits};
  };
  matrix.codes = table(call[1]);
  if (zeros) matrix.zeros = table(zeros);
  matrix.scales = builder.known(call[2]);
  matrix.scale_filter_stride = matrix.blocks();
  matrix.scale_stride = 1;
  if (!matrix.suits_kernels()) return {};
  const Value in_order = reshape(move_axis(planes, 1, 3), {matrix.filters, matrix.depth});
  builder.note_codes(in_order, std::move(matrix), 1);
  return matrix_transpose(cast(in_order, DType::kF16));
}

Value matmul_with_block_weights(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size", 0);
  const int64_t columns = call.integer("N", 0);
  if (block < 8 || columns < 1) throw InputError("its block_size and N are {} and {}", block, columns);
  const Value planes =
      weight_planes(reshape(call[1], {columns, call[1].size() / columns}), call[2], call.optional(3), bits, block);
  const int64_t depth = planes.size() / columns;  // in whole blocks
  Value x = call[0];
  if (x.size(-1) != call.integer("K", 0) || x.size(-1) > depth)
    throw InputError("its input has {} columns, and its K is {}", x.size(-1), call.integer("K", 0));
  const int64_t rows = x.size() / x.size(-1);
  Dims shape = x.shape();
  shape.back() = columns;
  x = pad(x, -1, 0, depth - x.size(-1), filled(x.builder(), 0, x.dtype()));
  if (call.integer("accuracy_level", 0) == kInt8AccuracyLevel) {
    const Values parts = quantize_by_blocks(x, block);
    const auto by_block = [&](Value each) { return reshape(each, {rows, depth / block, 1}); };
    x = (reshape(cast(parts[0], DType::kF32), {rows, depth / block, block}) - by_block(parts[2])) * by_block(parts[1]);
  }
  Value weights = coded_weights(call, planes, bits, block);
  if (!weights) {
    // The input takes the weights' order, since it is far smaller.
    x = matrix_transpose(reshape(x, {rows, depth * bits / 8, 8 / bits}));
    weights = matrix_transpose(reshape(fit(planes, call.output_type()), {columns, depth}));
  }
  const Value product = reshape(matmul(fit(reshape(x, {rows, depth}), call.output_type()), weights), shape);
  return call.optional(5) ? product + call[5] : product;
}

Value gather_block_weights(const Call& call) {
  const int64_t axis = normalize_axis(call.integer("gather_axis", 0), call[0].rank());
  const int64_t blocked = normalize_axis(call.integer("quantize_axis", 1), call[0].rank());
  const int64_t block = call.integer("block_size", 128);
  const bool is_bytes = call.input_type(0) == DType::kU8;
  const int64_t bits = call.integer("bits", 4);
  if (block < 1) throw InputError("its block_size is {}", block);
  const Value indices = cast(call[1], DType::kI64);
  // Unless the blocks lie along the axis that is gathered, only the gathered rows are expanded.
  const auto rows_of = [&](Value x) {
    return axis == blocked ? x : gather(x, axis, reshape(indices, {indices.size()}));
  };
  const auto codes_of = [&](Value x) {
    if (!is_bytes) return cast(rows_of(x), DType::kF32);
    const Value planes = move_axis(code_planes(rows_of(x), bits), 1, x.rank());
    Dims shape = squeeze(slice(planes, -1, 0, 1), -1).shape();
    shape.back() *= 8 / bits;
    return reshape(planes, shape);
  };
  const Value codes = codes_of(call[0]);
  const Value places =
      apply(Scalar::kDiv, positions(call.builder(), {codes.size(blocked)}, 0), static_cast<double>(block));
  const Value centered = call.optional(3) ? codes - gather(codes_of(call[3]), blocked, places)
                                          : codes - (is_bytes ? static_cast<double>(1 << (bits - 1)) : 0);
  const Value values = centered * gather(rows_of(call[2]), blocked, places);
  if (axis == blocked) return gather(values, axis, indices);
  Dims shape = values.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshape(values, shape);
}

bool has_known_bits(const Node& node) {
  const auto bits = node.get<int64_t>("bits", 4);
  return bits == 2 || bits == 4 || bits == 8;
}

}  // namespace

void add_block_weights(Operators& ops) {
  ops.add("com.microsoft.GatherBlockQuantized", gather_block_weights);
  ops.limit("com.microsoft.GatherBlockQuantized", has_known_bits);
  ops.add("com.microsoft.MatMulNBits", matmul_with_block_weights);
  ops.limit("com.microsoft.MatMulNBits", [](const Node& node) {
    return has_known_bits(node) && node.get<int64_t>("weight_prepacked", 0) == 0 &&
           (node.inputs.size() < 5 || node.inputs[4].empty());
  });
}

}  // namespace halfwise
