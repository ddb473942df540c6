#include "measure/sensitivity.h"

#include "measure/ranges.h"
#include "measure/recompute_node.h"
#include "ops/node_style.h"
#include "program/arithmetic.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// The axes of an output along which the same weights, and so the same rounding errors, recur.
Dims shared_axes(const Visit& visit, Value output, const std::string& main_weight) {
  const Node& node = *visit.node;
  const Value weight = visit.inputs[std::ranges::find(node.inputs, main_weight) - node.inputs.begin()];
  Dims axes = sequence(0, output.rank());
  if (node.is_any({"Add", "Sub", "Mul", "Div", "PRelu"})) {
    std::erase_if(axes, [&](int64_t axis) {
      return axis >= output.rank() - weight.rank() && weight.size(axis - output.rank()) > 1;
    });
  } else if (weight.size() > 1) {
    const bool channels_first =
        node.is_any({"Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization", "GroupNormalization"});
    std::erase(axes, channels_first ? 1 : output.rank() - 1);
  }
  return axes;
}

/// The sum over the passes of the squared effect of an error whose elements all add up.
Value total_effect(Value error, const Adjoints& adjoints) {
  Value total;
  for (const Value& adjoint : adjoints) {
    const Value moved = square(effect_of(error, adjoint, sequence(0, error.rank())));
    total = total ? total + moved : moved;
  }
  return total;
}

/// Asks one backward pass for all the sensitivities. It must live until that has been appended.
class RoundingProbes {
 public:
  RoundingProbes(BackwardPass& pass, Retyper& retyper, Sensitivities& sensitivities, Numerics numerics)
      : pass_(pass),
        builder_(pass.lowering.builder()),
        readback_(pass.readback),
        retyper_(retyper),
        sensitivities_(sensitivities),
        numerics_(for_fp16(numerics)) {
    record_ranges(pass.lowering, readback_, sensitivities.ranges);
    for_each_tensor(pass.lowering, [this](const std::string& name, Value value, const Node* writer) {
      if (!value || value.dtype() != DType::kF32) return;
      TensorSensitivity& tensor = sensitivities_.tensors[name];
      if (value.size() == 0) return;
      probe(value, writer != nullptr ? retyper_.half_of(*writer) : retyper_.half(), tensor.stored, &tensor.underflow);
      if (is_weight(value)) tensor.stored.seen = true;
    });
    for (const Visit& visit : pass.lowering.visits()) probe(visit);
  }

 private:
  /// Adds a part of a sum over the passes to the mean over them.
  void add_mean(double& total, Value part, const Adjoints& adjoints) {
    readback_.add(total, part, 1 / static_cast<double>(adjoints.size()));
  }

  void probe(const Visit& visit) {
    const Node& node = *visit.node;
    NodeSensitivity& work = sensitivities_.nodes[node.id()];
    for (size_t index = 0; index < visit.outputs.size(); ++index) {
      const Value output = visit.outputs[index];
      if (!output) continue;
      pass_.with_adjoints(output,
                          [this, &visit, index](const Adjoints& adjoints) { measure_node(visit, index, adjoints); });
      work.is_static = work.is_static && builder_.is_static(output);
    }
    if (visit.inputs.size() > 1 && takes_tf32(builder_, visit, numerics_))
      probe_tf32(visit, work.tf32 ? *work.tf32 : work.tf32.emplace());
    const auto narrowing = retyper_.narrowings().find(node.id());
    if (narrowing == retyper_.narrowings().end()) return;

    work.reads.resize(visit.inputs.size());
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      const Value input = visit.inputs[index];
      if (!narrowing->second.inputs[index]) continue;
      const bool repeated = std::ranges::find(node.inputs, node.inputs[index]) < node.inputs.begin() + index;
      if (repeated || is_weight(input)) {
        work.reads[index].seen = true;
      } else {
        probe(input, narrowing->second.half, work.reads[index]);
      }
    }

    for (const InnerTensor& inner : visit.inner) {
      if (inner.value.size() > 0 && inner.value.dtype() == DType::kF32 &&
          std::ranges::count(visit.outputs, inner.value.id(), &Value::id) == 0)
        probe(inner.value, narrowing->second.half, work.inner);
    }

    if (narrowing->second.half == DType::kF16) {
      for (const Value& largest : largest_half_sums(builder_, visit, numerics_)) {
        TensorRange& range = sensitivities_.ranges[node.id()];
        readback_.keep_largest(range.largest_inner, largest);
        if (node.op.ends_with("Attention")) readback_.keep_largest(range.largest_score, largest);
      }
    }
    count_work(visit, narrowing->second, work);
  }

  void probe_tf32(const Visit& visit, std::array<Sensitivity, 2>& totals) {
    for (size_t factor = 0; factor < totals.size(); ++factor) {
      const Value input = visit.inputs[factor];
      Sensitivity& total = totals[factor];
      if (!input || input.dtype() != DType::kF32 || input.size() == 0 ||
          retyper_.is_exact_weight(*visit.node, factor)) {
        total.seen = true;
        continue;
      }
      // A weight has no adjoint, so its rounding is measured in the node's result.
      const Value changed = is_weight(input) ? visit.outputs[0] : input;
      if (!changed) continue;
      pass_.with_adjoints(changed, [this, &visit, factor, changed, &total](const Adjoints& adjoints) {
        std::vector<Value> inputs = visit.inputs;
        inputs[factor] = builder_.packed(apply(Scalar::kRoundTf32, inputs[factor]));
        const bool in_result = changed.id() != visit.inputs[factor].id();
        const Value error =
            difference(in_result ? recompute_node(pass_.lowering, visit, inputs, {})[0] : inputs[factor], changed);
        const Dims axes = in_result ? shared_axes(visit, changed, visit.node->inputs[factor]) : Dims();
        total.seen = true;
        add_mean(total.measured, total_effect(error, adjoints), adjoints);
        for (const Value& adjoint : adjoints)
          add_mean(total.independent, reduce_all(Scalar::kAdd, square(effect_of(error, adjoint, axes))), adjoints);
      });
    }
  }

  void count_work(const Visit& visit, const Narrowing& narrowing, NodeSensitivity& work) {
    const Node& node = *visit.node;
    work.is_exact = work.is_exact && is_exact(builder_, visit);
    bool moves_data = false;
    for (ValueId id = visit.begin; id < visit.end; ++id) {
      const Instruction& instruction = builder_[id];
      moves_data =
          moves_data || (instruction.as<prim::Reshape>() == nullptr && instruction.as<prim::Constant>() == nullptr);
    }
    int64_t read = 0;
    int64_t written = 0;
    for (size_t i = 0; i < visit.inputs.size(); ++i) read += narrowing.inputs[i] ? visit.inputs[i].size() : 0;
    for (size_t i = 0; i < visit.outputs.size(); ++i) written += narrowing.outputs[i] ? visit.outputs[i].size() : 0;
    if (node.op.starts_with("Gather") || node.is("Slice")) read = written;
    readback_.add(work.elements_moved, moves_data ? static_cast<double>(read + written) : 0);
    readback_.add(work.multiply_adds, static_cast<double>(builder_.multiply_adds(visit.begin, visit.end)));
  }

  struct Readings {
    Value measured;
    Value independent;
    Value underflow;
  };

  static Readings read(Value value, DType half, const Adjoints& adjoints) {
    const Value error = difference(cast(value, half), value);
    Value squares;
    for (const Value& adjoint : adjoints) {
      const Value moved = square(effect_of(error, adjoint, {}));
      squares = squares ? squares + moved : moved;
    }
    return {total_effect(error, adjoints), reduce_all(Scalar::kAdd, squares),
            reduce_all(Scalar::kAdd, select(abs(value) < format_of(half).smallest_normal, squares, 0.0))};
  }

  void probe(Value value, DType half, Sensitivity& total, double* underflow = nullptr) {
    pass_.with_adjoints(value, [this, value, half, &total, underflow](const Adjoints& adjoints) {
      // The adjoint of a tensor with one reader is a view of that reader's, so the two have the same sensitivity.
      Readings& readings = readings_[{unviewed(value).id(), unviewed(adjoints[0]).id(), half}];
      if (!readings.measured) readings = read(value, half, adjoints);
      total.seen = true;
      add_mean(total.measured, readings.measured, adjoints);
      add_mean(total.independent, readings.independent, adjoints);
      if (underflow != nullptr) add_mean(*underflow, readings.underflow, adjoints);
    });
  }

  /// The node's outputs from rounded weights; empty if it has none. That is one more forward pass, where the weights'
  /// own adjoints would be one for each backward pass.
  std::vector<Value> with_rounded_weights(const Visit& visit, NodeSensitivity& work) {
    const auto narrowing = retyper_.narrowings().find(visit.node->id());
    std::vector<Value> inputs = visit.inputs;
    int64_t largest = 0;
    for (size_t index = 0; index < inputs.size() && narrowing != retyper_.narrowings().end(); ++index) {
      const std::string& name = visit.node->inputs[index];
      if (!narrowing->second.inputs[index] || !is_weight(inputs[index]) || retyper_.is_exact_weight(*visit.node, index))
        continue;
      inputs[index] = rounded_weight(inputs[index], retyper_, narrowing->second.half);
      if (inputs[index].size() > largest) work.main_weight = name;
      largest = std::max(largest, inputs[index].size());
    }
    return largest > 0 ? recompute_node(pass_.lowering, visit, inputs, {}) : std::vector<Value>{};
  }

  void measure_node(const Visit& visit, size_t output, const Adjoints& adjoints) {
    NodeSensitivity& work = sensitivities_.nodes[visit.node->id()];
    auto [recomputed, added] = recomputed_.try_emplace(&visit);
    auto& [weights, arithmetic] = recomputed->second;
    if (added) weights = with_rounded_weights(visit, work);
    Numerics numerics = numerics_;
    numerics.tf32 = false;
    if (retyper_.half_of(*visit.node) != DType::kF16 || !retyper_.narrowings().contains(visit.node->id()))
      numerics.styles = nullptr;
    if (added && is_affected(builder_, visit, numerics))
      arithmetic = recompute_node(pass_.lowering, visit, visit.inputs, numerics);
    if (!weights.empty()) {
      const Value error = difference(weights[output], visit.outputs[output]);
      const Dims axes = shared_axes(visit, visit.outputs[output], work.main_weight);
      for (const Value& adjoint : adjoints) {
        const Value by_channel = effect_of(error, adjoint, axes);
        add_mean(work.weight_measured, square(reduce_all(Scalar::kAdd, by_channel)), adjoints);
        add_mean(work.weight_forecast, reduce_all(Scalar::kAdd, square(by_channel)), adjoints);
      }
      readback_.add(work.weight_squares, reduce_all(Scalar::kAdd, square(error)));
    }
    if (!arithmetic.empty())
      add_mean(work.arithmetic, total_effect(difference(arithmetic[output], visit.outputs[output]), adjoints),
               adjoints);
  }

  BackwardPass& pass_;
  Builder& builder_;
  Readback& readback_;
  Retyper& retyper_;
  Sensitivities& sensitivities_;
  Numerics numerics_;
  std::map<std::tuple<ValueId, ValueId, DType>, Readings> readings_;  // by value and first adjoint
  /// A node's outputs from rounded weights, and from the numerics' arithmetic.
  std::unordered_map<const Visit*, std::pair<std::vector<Value>, std::vector<Value>>> recomputed_;
};

}  // namespace

SensitivityMeter::SensitivityMeter(const Session& session, Retyper& retyper, Numerics numerics, size_t passes)
    : runner_(session, retyper.model(), passes, [this, &retyper, numerics](BackwardPass& pass) {
        pass.keep(std::make_shared<RoundingProbes>(pass, retyper, sensitivities_, numerics));
      }) {}

Sensitivities SensitivityMeter::measure(const OutputImportance& importance, size_t runs) {
  runner_.run(importance, runs);
  return sensitivities_;
}

Sensitivities measure_sensitivities(const Session& session, Retyper& retyper, Numerics numerics, size_t passes) {
  constexpr size_t kMostPassesPerRun = 4;
  const size_t samples = session.samples().size();
  return SensitivityMeter(session, retyper, numerics, std::clamp<size_t>(passes / samples, 1, kMostPassesPerRun))
      .measure(OutputImportance(session), samples);
}

void add_sensitivities(Sensitivities& sensitivities, const Sensitivities& more, double weight) {
  const auto add = [weight](Sensitivity& sensitivity, const Sensitivity& other) {
    const double amount = sensitivity.amount() + weight * other.amount();
    sensitivity = {amount, amount, sensitivity.seen};
  };
  for (auto& [name, tensor] : sensitivities.tensors) {
    if (const auto found = more.tensors.find(name); found != more.tensors.end())
      add(tensor.stored, found->second.stored);
  }
  for (auto& [id, node] : sensitivities.nodes) {
    const auto found = more.nodes.find(id);
    if (found == more.nodes.end()) continue;
    node.weight_measured += weight * found->second.weight_measured;
    node.weight_forecast += weight * found->second.weight_forecast;
    node.arithmetic += weight * found->second.arithmetic;
    add(node.inner, found->second.inner);
    for (size_t factor = 0; node.tf32 && found->second.tf32 && factor < 2; ++factor)
      add((*node.tf32)[factor], (*found->second.tf32)[factor]);
    if (node.quantized) *node.quantized += weight * std::fmax(found->second.quantized.value_or(0), 0);
    for (size_t index = 0; index < node.reads.size(); ++index) add(node.reads[index], found->second.reads[index]);
  }
}

}  // namespace halfwise
