#include "measure/perturbation.h"

#include "measure/readback.h"
#include "measure/recompute_node.h"
#include "program/derivative.h"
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
Value channel_price(Value moved, int64_t channel) {
  constexpr int64_t kEnoughTerms = 32;
  if (moved.rank() == 0) return square(moved);
  Dims axes;
  int64_t terms = moved.size(channel);
  for (int64_t axis = 0; axis < moved.rank(); ++axis) {
    if (axis != channel && terms >= kEnoughTerms) axes.push_back(axis);
    if (axis != channel) terms *= moved.size(axis);
  }
  return reduce_all(Scalar::kAdd, square(axes.empty() ? moved : sum(moved, axes)));
}

/// Appends the measurements to one lowering of the model.
class Pricing {
 public:
  Pricing(Lowering& lowering, Readback& readback) : lowering_(lowering), readback_(readback) {}

  void append(std::vector<Perturbation>& perturbations, std::vector<bool>& seen) {
    Builder& builder = lowering_.builder();
    lowering_.separate_reads();
    const std::vector<Value> outputs = lowering_.lower_model();
    const ValueId forward_end = builder.size();
    std::unordered_map<std::string, const Visit*> visits;
    for (const Visit& visit : lowering_.visits()) {
      visits[visit.node->id()] = &visit;
      for (size_t input = 0; input < visit.inputs.size(); ++input)
        readers_[visit.node->inputs[input]].emplace_back(&visit, input);
    }
    for (Perturbation& perturbation : perturbations) {
      if (const auto visit = visits.find(perturbation.node); visit != visits.end())
        follow(perturbation, *visit->second, perturbation.input, perturbation.change);
    }
    std::vector<Seed> seeds;
    seeds.reserve(outputs.size());
    auto probe = builder.inputs().begin() + std::ssize(lowering_.model().graph.inputs);
    for (const Value& output : outputs) seeds.push_back({output, {*probe++}});
    pull_back(builder, forward_end, seeds, [&](Value value, const std::vector<Value>& adjoints) {
      for (const auto& [perturbation, node, change] : waiting_[value.id()]) {
        seen[perturbation - perturbations.data()] = true;
        if (value.size() == 0) continue;
        const int64_t channel = channel_axis(*node, value);
        Value error = difference(change(value), value);
        if (perturbation->shift.size() > 0)
          error = error + along(builder.constant(perturbation->shift), channel, value.rank());
        readback_.add(perturbation->price, channel_price(mul_or_zero(adjoints[0], error), channel));
      }
    });
  }

 private:
  using Change = std::function<Value(Value)>;
  struct Waiting {
    Perturbation* perturbation;
    const Node* node;
    Change change;
  };

  /// A weight has no adjoint, so a change to it is priced in the first results that have one.
  void follow(Perturbation& perturbation, const Visit& visit, size_t input, const Change& change) {
    const Value operand = visit.inputs[input];
    if (!is_weight(operand)) return waiting_[operand.id()].push_back({&perturbation, visit.node, change});
    const Change result = [this, &visit, input, change](Value) {
      std::vector<Value> inputs = visit.inputs;
      inputs[input] = change(inputs[input]);
      return recompute_node(lowering_, visit, inputs, {})[0];
    };
    if (!visit.outputs[0] || !is_float(visit.outputs[0].dtype())) return;
    if (!is_weight(visit.outputs[0]))
      return waiting_[visit.outputs[0].id()].push_back({&perturbation, visit.node, result});
    for (const auto& [reader, place] : readers_[visit.node->id()]) follow(perturbation, *reader, place, result);
  }

  Lowering& lowering_;
  Readback& readback_;
  std::unordered_map<std::string, std::vector<std::pair<const Visit*, size_t>>> readers_;
  std::unordered_map<ValueId, std::vector<Waiting>> waiting_;
};

}  // namespace

void measure_perturbations(const Reference& reference, const Model& model, std::vector<Perturbation>& perturbations,
                           const OutputWeights& emphasis, size_t runs) {
  const Job& job = reference.job();
  Readback readback;
  std::vector<bool> seen(perturbations.size());
  Runner runner(model, job.devices, job.devices.chosen(), {}, [&](Lowering& lowering) {
    Pricing(lowering, readback).append(perturbations, seen);
    return readback.outputs(lowering.builder());
  });
  std::mt19937_64 random(0);  // NOLINT(cert-msc51-cpp): the same inputs must give the same plan
  const std::vector<Sample>& samples = reference.samples();
  for (size_t index = 0; index < samples.size() && !perturbations.empty(); ++index) {
    const int count = emphasis.runs_of(index, runs);
    for (int run = 0; run < count; ++run) {
      job.options.progress(fmt::format("pricing 8 bits: sample {} of {}", index + 1, samples.size()));
      Sample probed = samples[index];
      for (size_t output = 0; output < reference.outputs(index).size(); ++output)
        probed.inputs.push_back(emphasis.probe(index, output, count, random));
      readback.gather(run_sample(runner, probed));
    }
  }
  for (size_t index = 0; index < perturbations.size(); ++index) {
    if (!seen[index]) perturbations[index].price = NAN;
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
