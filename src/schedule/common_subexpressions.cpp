#include "schedule/common_subexpressions.h"

#include <fmt/format.h>

#include <optional>
#include <unordered_map>

#include "schedule/layout.h"

namespace halfwise {
namespace {

/// What tells an instruction from others of its kind with the same operands; nothing for one that is never merged.
std::optional<std::string> settings_of(const Instruction& instruction) {
  if (const auto* elementwise = instruction.as<prim::Elementwise>())
    return std::to_string(static_cast<int>(elementwise->op));
  if (const auto* transpose = instruction.as<prim::Transpose>()) return to_string(transpose->order);
  if (const auto* slice = instruction.as<prim::Slice>()) return to_string(slice->starts) + to_string(slice->steps);
  if (const auto* concat = instruction.as<prim::Concat>()) return std::to_string(concat->axis);
  if (const auto* reduce = instruction.as<prim::Reduce>())
    return std::to_string(static_cast<int>(reduce->op)) + to_string(reduce->axes);
  if (instruction.as<prim::Reshape>() != nullptr || instruction.as<prim::Broadcast>() != nullptr) return "";
  const auto* constant = instruction.as<prim::Constant>();
  if (constant == nullptr || constant->tensor.size() != 1) return std::nullopt;
  return std::string(constant->tensor.raw());
}

/// The value that a chain of reshapes and transposes, which ends in `last`, only gives back as it was; or -1.
ValueId restored_by(const Instruction& last, const Program& program) {
  std::vector<const Instruction*> chain;
  for (const Instruction* step = &last; step->as<prim::Reshape>() != nullptr || step->as<prim::Transpose>() != nullptr;
       step = &program[step->args[0]]) {
    chain.insert(chain.begin(), step);
    if (program[step->args[0]].shape != last.shape) continue;
    std::optional<View> view = View{0, last.dtype, 0, last.shape, row_major_strides(last.shape)};
    for (const Instruction* each : chain) {
      const auto* transpose = each->as<prim::Transpose>();
      if (view) view = transpose != nullptr ? view->transposed(transpose->order) : view->reshaped(each->shape);
    }
    if (view && view->is_dense(sequence(0, rank_of(last.shape)))) return step->args[0];
  }
  return -1;
}

}  // namespace

Program without_common_subexpressions(const Program& program) {
  std::unordered_map<std::string, ValueId> seen;
  return rebuilt(program, [&](ValueId, Instruction instruction, Program& result) {
    if (const ValueId restored = restored_by(instruction, result); restored >= 0) return restored;
    if (const std::optional<std::string> settings = settings_of(instruction)) {
      const std::string key = fmt::format("{} {} {} {} {}", instruction.primitive.index(), name_of(instruction.dtype),
                                          to_string(instruction.shape), fmt::join(instruction.args, ","), *settings);
      if (const auto [known, added] = seen.emplace(key, result.size()); !added) return known->second;
    }
    return result.add(std::move(instruction));
  });
}

}  // namespace halfwise
