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
  return rebuilt(program, [&](ValueId id, Instruction instruction, Program& result) {
    const auto factor = [&](size_t term, size_t index) { return result[instruction.args[term]].args[index]; };
    const auto may_join = [&](size_t term) {
      if (readers[program[id].args[term]] > 1 || result[instruction.args[term]].as<prim::MatMul>() == nullptr)
        return false;
      const Instruction& data = result[factor(term, 0)];
      const Instruction& weights = result[factor(term, 1)];
      return is_half(data.dtype) && (data.is_cast() || data.as<prim::Concat>() != nullptr) &&
             weights.as<prim::Constant>() != nullptr && weights.shape.size() == 2 && weights.shape[0] % 8 == 0;
    };
    const auto* sum = instruction.as<prim::Elementwise>();
    if (sum == nullptr || sum->op != Scalar::kAdd || !may_join(0) || !may_join(1) ||
        result[factor(0, 0)].dtype != result[factor(1, 0)].dtype)
      return result.add(std::move(instruction));
    const Tensor weights =
        stacked(result[factor(0, 1)].as<prim::Constant>()->tensor, result[factor(1, 1)].as<prim::Constant>()->tensor);
    Dims shape = instruction.shape;
    shape.back() = weights.shape()[0];
    const int origin = result[instruction.args[0]].origin;
    const ValueId data =
        result.add({prim::Concat{rank_of(shape) - 1}, {factor(0, 0), factor(1, 0)}, weights.dtype(), shape, origin});
    const ValueId by = result.add({prim::Constant{weights}, {}, weights.dtype(), weights.shape(), origin});
    return result.add({prim::MatMul{}, {data, by}, DType::kF32, instruction.shape, origin});
  });
}

}  // namespace halfwise
