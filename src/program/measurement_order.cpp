#include "program/measurement_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace halfwise {
namespace {

/// For each instruction, the one of the model that it is to follow.
std::vector<ValueId> due_times(const Program& program, ValueId model_end) {
  std::vector<ValueId> soonest(program.size(), 0);
  std::iota(soonest.begin(), soonest.begin() + model_end, 0);
  std::vector<ValueId> due = soonest;
  for (ValueId id = model_end; id < program.size(); ++id) {
    for (const ValueId arg : program[id].args) soonest[id] = std::max(soonest[id], soonest[arg]);
    due[id] = element_count(program[id].shape) == 1 ? soonest[id] : model_end;
  }
  for (const ValueId output : program.outputs) due[output] = soonest[output];
  for (ValueId id = program.size() - 1; id >= model_end; --id) {
    for (const ValueId arg : program[id].args) due[arg] = std::min(due[arg], due[id]);
  }
  return due;
}

}  // namespace

Program with_measurements_interleaved(Program program, ValueId model_end) {
  if (model_end == program.size()) return program;
  const std::vector<ValueId> due = due_times(program, model_end);
  std::vector<ValueId> order(program.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](ValueId id) { return due[id]; });

  std::vector<Instruction> all = std::exchange(program.instructions, {});
  std::vector<ValueId> places(all.size());
  program.instructions.reserve(all.size());
  for (const ValueId id : order) {
    for (ValueId& arg : all[id].args) arg = places[arg];
    places[id] = program.size();
    program.instructions.push_back(std::move(all[id]));
  }
  for (ValueId& output : program.outputs) output = places[output];
  return program;
}

}  // namespace halfwise
