#include "schedule/space_to_depth.h"

#include <algorithm>
#include <optional>

namespace halfwise {
namespace {

/// Slices of one image that take each place of its blocks once.
struct Stacking {
  ValueId image = -1;
  Dims block;
  Dims order;  // for each place in a block, which slice has it
};

std::optional<Stacking> as_stacking(const Program& program, const Instruction& concat) {
  if (concat.as<prim::Concat>() == nullptr || concat.as<prim::Concat>()->axis != 1) return std::nullopt;
  Stacking stacking;
  for (ValueId id : concat.args) {
    const Dims& part = program[id].shape;
    Dims starts(4, 0);
    Dims steps(4, 1);
    for (; const auto* slice = program[id].as<prim::Slice>(); id = program[id].args[0]) {
      for (size_t axis = 0; axis < 4; ++axis) {
        starts[axis] = slice->starts[axis] + starts[axis] * slice->steps[axis];
        steps[axis] *= slice->steps[axis];
      }
    }
    const Dims block = {steps[2], steps[3]};
    if (stacking.image < 0) stacking = {id, block, {}};
    if (id != stacking.image || block != stacking.block || steps[0] != 1 || steps[1] != 1 ||
        program[id].shape != Dims{part[0], part[1], part[2] * block[0], part[3] * block[1]})
      return std::nullopt;
    stacking.order.push_back(starts[2] * block[1] + starts[3]);
  }
  if (!std::ranges::is_permutation(stacking.order, sequence(0, element_count(stacking.block)))) return std::nullopt;
  stacking.order = inverse_permutation(stacking.order);
  return stacking;
}

/// [filter, slice and channel, y, x] as [filter, channel, y and down, x and right].
Tensor unstacked(const Tensor& weights, const Stacking& stacking) {
  const Dims& shape = weights.shape();
  const auto [high, wide] = std::pair(stacking.block[0], stacking.block[1]);
  const int64_t channels = shape[1] / (high * wide);
  const Tensor by_slice =
      weights.reshaped({shape[0], high * wide, weights.size() / shape[0] / (high * wide)}).transposed({1, 0, 2});
  Tensor by_place(weights.dtype(), {high, wide, shape[0], channels, shape[2], shape[3]});
  const size_t bytes = weights.byte_size() / stacking.order.size();
  for (size_t place = 0; place < stacking.order.size(); ++place)
    std::copy_n(by_slice.bytes() + stacking.order[place] * bytes, bytes, by_place.bytes() + place * bytes);
  return by_place.transposed({2, 3, 4, 0, 5, 1}).reshaped({shape[0], channels, shape[2] * high, shape[3] * wide});
}

/// `conv` is about to be added to `program`, which gets its new operands.
void fold(Program& program, Instruction& conv) {
  ConvGeometry geometry = conv.as<prim::Conv>()->geometry;
  const Instruction& data = program[conv.args[0]];
  const auto* stored = program[conv.args[1]].as<prim::Constant>();
  if (stored == nullptr || geometry.groups > 1 || geometry.dilations != Dims{1, 1} || size_of(data.dtype) == 1) return;
  const std::optional<Stacking> stacking = as_stacking(program, data.is_cast() ? program[data.args[0]] : data);
  if (!stacking) return;
  for (Dims* sizes : {&geometry.strides, &geometry.pads_begin, &geometry.pads_end})
    std::ranges::transform(*sizes, stacking->block, sizes->begin(), std::multiplies{});
  const Tensor weights = unstacked(stored->tensor, *stacking);
  if (!geometry.is_compact({weights.shape()[2], weights.shape()[3]})) return;

  const ValueId image = stacking->image;
  conv.args[0] =
      data.is_cast() ? program.add({data.primitive, {image}, data.dtype, program[image].shape, data.origin}) : image;
  conv.args[1] = program.add({prim::Constant{weights}, {}, weights.dtype(), weights.shape(), conv.origin});
  std::get<prim::Conv>(conv.primitive).geometry = std::move(geometry);
}

}  // namespace

Program with_space_to_depth_folded(const Program& program) {
  return rebuilt(program, [](ValueId, Instruction instruction, Program& result) {
    if (instruction.as<prim::Conv>() != nullptr) fold(result, instruction);
    return result.add(std::move(instruction));
  });
}

}  // namespace halfwise
