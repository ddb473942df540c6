#include "measure/perturbation.h"

#include "measure/backward_pass.h"
#include "measure/recompute_node.h"
#include "program/movement.h"
#include "tensor/low_bit_types.h"

namespace halfwise {
namespace {

int64_t channel_axis(const Node& node, Value value) {
  const bool is_first = node.op.starts_with("Conv") || (value.rank() > 3 && !node.is("MatMul"));
  return is_first ? 1 : value.rank() - 1;
}

/// Errors along a channel may add up, as those of clipping and of weights do. Those of different channels are taken as
/// independent, which makes a few passes enough.
Dims coherent_axes(Value value, int64_t channel) {
  constexpr int64_t kEnoughTerms = 32;
  Dims axes;
  int64_t terms = value.rank() > 0 ? value.size(channel) : 1;
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    if (axis != channel && terms >= kEnoughTerms) axes.push_back(axis);
    if (axis != channel) terms *= value.size(axis);
  }
  return axes;
}

using Change = std::function<Value(Value)>;
using Readers = std::unordered_map<std::string, std::vector<std::pair<const Visit*, size_t>>>;

void probe(BackwardPass& pass, Perturbation& perturbation, const Node& node, Value value, const Change& change) {
  pass.with_adjoints(value, [&pass, &perturbation, &node, value, change](const Adjoints& adjoints) {
    perturbation.seen = true;
    if (value.size() == 0) return;
    const int64_t channel = channel_axis(node, value);
    Value error = difference(change(value), value);
    if (perturbation.shift.size() > 0)
      error = error + along(value.builder().constant(perturbation.shift), channel, value.rank());
    const Value effect = effect_of(error, adjoints[0], coherent_axes(value, channel));
    pass.readback.add(perturbation.sensitivity, reduce_all(Scalar::kAdd, square(effect)));
  });
}

/// A weight has no adjoint, so a change to it is measured in the first results that have one.
void follow(BackwardPass& pass, Readers& readers, Perturbation& perturbation, const Visit& visit, size_t input,
            const Change& change) {
  if (!is_weight(visit.inputs[input])) return probe(pass, perturbation, *visit.node, visit.inputs[input], change);
  const Change result = [&pass, &visit, input, change](Value) {
    std::vector<Value> inputs = visit.inputs;
    inputs[input] = change(inputs[input]);
    return recompute_node(pass.lowering, visit, inputs, {})[0];
  };
  if (!visit.outputs[0] || !is_float(visit.outputs[0].dtype())) return;
  if (!is_weight(visit.outputs[0])) return probe(pass, perturbation, *visit.node, visit.outputs[0], result);
  for (const auto& [reader, place] : readers[visit.node->id()])
    follow(pass, readers, perturbation, *reader, place, result);
}

}  // namespace

void measure_perturbations(const Session& session, const Model& model, std::vector<Perturbation>& perturbations,
                           const OutputImportance& importance, size_t runs) {
  if (perturbations.empty()) return;
  BackwardRunner runner(session, model, 1, [&](BackwardPass& pass) {
    std::unordered_map<std::string, const Visit*> visits;
    Readers readers;
    for (const Visit& visit : pass.lowering.visits()) {
      visits[visit.node->id()] = &visit;
      for (size_t input = 0; input < visit.inputs.size(); ++input)
        readers[visit.node->inputs[input]].emplace_back(&visit, input);
    }
    for (Perturbation& perturbation : perturbations) {
      if (const auto visit = visits.find(perturbation.node); visit != visits.end())
        follow(pass, readers, perturbation, *visit->second, perturbation.input, perturbation.change);
    }
  });
  runner.run(importance, runs);
  for (Perturbation& perturbation : perturbations) {
    if (!perturbation.seen) perturbation.sensitivity = NAN;
  }
}

Value through_codes(Value x, DType type, const Operand& scale, const Operand& zero, bool clips) {
  const auto [low, high] = range_of(type);
  const Value steps = x / scale + zero;
  const Value inside = clamp(steps, low, high);
  const Value codes = is_float(type) ? cast(cast(inside, type), DType::kF32) : apply(Scalar::kRound, inside);
  const Value values = (codes - zero) * scale;
  return clips ? values : select(equal(inside, steps), values, x);
}

}  // namespace halfwise
