#include "program/program.h"

#include <algorithm>
#include <utility>

namespace halfwise {
namespace {

template <class... P>
bool is_one_of(const Primitive& primitive) {
  return (std::holds_alternative<P>(primitive) || ...);
}

}  // namespace

bool ConvGeometry::is_compact(const Dims& taps) const {
  constexpr int64_t kFarthest = 127;
  constexpr int64_t kLongestStride = 8;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    if (std::max({(taps[axis] - 1) * dilations[axis], pads_begin[axis], pads_end[axis]}) > kFarthest ||
        strides[axis] > kLongestStride)
      return false;
  }
  return true;
}

Program rebuilt(Program program, const std::function<ValueId(ValueId, Instruction, Program&)>& place) {
  std::vector<Instruction> all = std::exchange(program.instructions, {});
  std::vector<ValueId> places;
  for (Instruction& instruction : all) {
    for (ValueId& arg : instruction.args) arg = places[arg];
    places.push_back(place(static_cast<ValueId>(places.size()), std::move(instruction), program));
  }
  for (ValueId& output : program.outputs) output = places[output];
  return program;
}

Program pruned(Program program) {
  std::vector<bool> needed(program.size(), false);
  for (const ValueId output : program.outputs) needed[output] = true;
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    for (const ValueId arg : program[id].args) needed[arg] = needed[arg] || needed[id];
  }
  return rebuilt(std::move(program), [&](ValueId id, Instruction instruction, Program& result) {
    return needed[id] ? result.add(std::move(instruction)) : -1;
  });
}

bool Instruction::is_view() const {
  return is_one_of<prim::Reshape, prim::Broadcast, prim::Transpose, prim::Slice, prim::Window>(primitive);
}

bool Instruction::is_matmul_or_conv() const {
  return is_one_of<prim::MatMul, prim::Conv, prim::ConvTranspose>(primitive);
}

bool Instruction::is_cast() const {
  const auto* elementwise = as<prim::Elementwise>();
  return elementwise != nullptr && elementwise->op == Scalar::kCast;
}

bool Instruction::is_exact() const {
  if (const auto* elementwise = as<prim::Elementwise>()) return halfwise::is_exact(elementwise->op);
  if (const auto* reduce = as<prim::Reduce>()) return halfwise::is_exact(reduce->op);
  if (const auto* scatter = as<prim::Scatter>()) return halfwise::is_exact(scatter->op);
  return is_view() || is_one_of<prim::Constant, prim::Concat, prim::Gather>(primitive);
}

}  // namespace halfwise
