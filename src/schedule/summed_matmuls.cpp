#include "schedule/summed_matmuls.h"

#include <algorithm>

namespace halfwise {
namespace {

Tensor stacked(const Tensor& top, const Tensor& bottom) {
  Tensor both(top.dtype(), {top.shape()[0] + bottom.shape()[0], top.shape()[1]});
  std::copy_n(bottom.bytes(), bottom.byte_size(), std::copy_n(top.bytes(), top.byte_size(), both.bytes()));
  return both;
}

}  // namespace

Program with_summed_matmuls_joined(const Program& program) {
  std::vector<int> readers(program.size(), 0);
  for (const ValueId output : program.outputs) ++readers[output];
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId arg : instruction.args) ++readers[arg];
  }
  Program result{{}, {}, program.origins};
  std::vector<ValueId> places;
  const auto add = [&](Instruction instruction) {
    result.instructions.push_back(std::move(instruction));
    return result.size() - 1;
  };
  const auto may_join = [&](ValueId term) {
    const Instruction& matmul = result[places[term]];
    if (readers[term] > 1 || matmul.as<prim::MatMul>() == nullptr) return false;
    const Instruction& data = result[matmul.args[0]];
    const Instruction& weights = result[matmul.args[1]];
    return is_half(data.dtype) && (data.is_cast() || data.as<prim::Concat>() != nullptr) &&
           weights.as<prim::Constant>() != nullptr && weights.shape.size() == 2 && weights.shape[0] % 8 == 0;
  };
  for (Instruction instruction : program.instructions) {
    const auto* sum = instruction.as<prim::Elementwise>();
    const bool joins = sum != nullptr && sum->op == Scalar::kAdd && std::ranges::all_of(instruction.args, may_join);
    for (ValueId& arg : instruction.args) arg = places[arg];
    const auto factor = [&](size_t term, size_t index) { return result[instruction.args[term]].args[index]; };
    if (joins && result[factor(0, 0)].dtype == result[factor(1, 0)].dtype) {
      const Tensor weights =
          stacked(result[factor(0, 1)].as<prim::Constant>()->tensor, result[factor(1, 1)].as<prim::Constant>()->tensor);
      Dims shape = instruction.shape;
      shape.back() = weights.shape()[0];
      const int origin = result[instruction.args[0]].origin;
      const ValueId data =
          add({prim::Concat{rank_of(shape) - 1}, {factor(0, 0), factor(1, 0)}, weights.dtype(), shape, origin});
      const ValueId by = add({prim::Constant{weights}, {}, weights.dtype(), weights.shape(), origin});
      instruction = {prim::MatMul{}, {data, by}, DType::kF32, instruction.shape, origin};
    }
    places.push_back(add(std::move(instruction)));
  }
  for (const ValueId output : program.outputs) result.outputs.push_back(places[output]);
  return result;
}

}  // namespace halfwise
