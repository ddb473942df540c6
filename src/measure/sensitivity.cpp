#include "measure/sensitivity.h"

#include <cmath>
#include <map>
#include <random>

#include "measure/recompute_node.h"
#include "program/arithmetic.h"
#include "program/derivative.h"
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

/// Appends the measurements to one lowering of the model.
class Measurement {
 public:
  Measurement(Lowering& lowering, Retyper& retyper, Sensitivities& sensitivities, Readback& readback, Numerics numerics)
      : lowering_(lowering),
        builder_(lowering.builder()),
        retyper_(retyper),
        sensitivities_(sensitivities),
        readback_(readback),
        numerics_(numerics) {}

  /// After the model's own inputs, the builder has `passes` probes for each output.
  void append(ptrdiff_t passes) {
    lowering_.separate_reads();
    const std::vector<Value> outputs = lowering_.lower_model();
    const ValueId forward_end = builder_.size();
    auto input = builder_.inputs().begin();
    for (const Port& port : retyper_.model().graph.inputs) watch(port.name, *input++, retyper_.half());
    for_each_node(retyper_.model().graph, [this](const Node& node) {
      for (const Graph* body : node.subgraphs()) {
        for (const Port& port : body->inputs) body_inputs_.insert(port.name);
      }
    });
    for (const Visit& visit : lowering_.visits()) watch(visit);
    std::vector<Seed> seeds;
    for (const Value& output : outputs) {
      seeds.push_back({output, {input, input + passes}});
      input += passes;
    }
    pull_back(builder_, forward_end, seeds, [this](Value value, const std::vector<Value>& adjoints) {
      price_tensors(value, adjoints);
      for (const auto& [visit, index] : producers_[value.id()]) price_node(*visit, index, adjoints);
    });
  }

 private:
  void watch(const std::string& name, Value value, DType half) {
    if (!value || value.dtype() != DType::kF32) return;
    TensorSensitivity& tensor = sensitivities_.tensors[name];
    readback_.add(tensor.elements, static_cast<double>(value.size()));
    if (value.size() == 0) return;
    Value& largest = largest_[unviewed(value).id()];
    if (!largest) largest = largest_finite(unviewed(value));
    readback_.keep_largest(tensor.largest, largest);
    prices_[value.id()].push_back({&tensor.stored, half, &tensor.underflow_price});
    if (is_weight(value)) tensor.stored.seen = true;
  }

  void watch(const Visit& visit) {
    const Node& node = *visit.node;
    NodeSensitivity& sensitivities = sensitivities_.nodes[node.id()];
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      if (body_inputs_.contains(node.inputs[index])) watch(node.inputs[index], visit.inputs[index], retyper_.half());
    }
    for (size_t index = 0; index < visit.outputs.size(); ++index) {
      const Value output = visit.outputs[index];
      watch(node.outputs[index], output, retyper_.half_of(node));
      if (output) producers_[output.id()].emplace_back(&visit, index);
      sensitivities.is_static = sensitivities.is_static && (!output || builder_.is_static(output));
    }
    const auto narrowing = retyper_.narrowings().find(node.id());
    if (narrowing == retyper_.narrowings().end()) return;

    sensitivities.reads.resize(visit.inputs.size());
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      const Value input = visit.inputs[index];
      if (!narrowing->second.inputs[index]) continue;
      const bool repeated = std::ranges::find(node.inputs, node.inputs[index]) < node.inputs.begin() + index;
      if (repeated || is_weight(input)) {
        sensitivities.reads[index].seen = true;
      } else {
        prices_[input.id()].push_back({&sensitivities.reads[index], narrowing->second.half});
      }
    }

    sensitivities.is_exact = sensitivities.is_exact && is_exact(builder_, visit);
    bool moves_data = false;
    for (ValueId id = visit.begin; id < visit.end; ++id) {
      const Instruction& instruction = builder_[id];
      if (instruction.is_matmul_or_conv())
        readback_.keep_largest(sensitivities.filters,
                               static_cast<double>(instruction.as<prim::MatMul>() != nullptr ? instruction.shape.back()
                                                                                             : instruction.shape[1]));
      sensitivities.is_pointwise =
          sensitivities.is_pointwise &&
          (instruction.args.empty() || instruction.as<prim::Elementwise>() != nullptr ||
           instruction.as<prim::Broadcast>() != nullptr || instruction.as<prim::Reshape>() != nullptr);

      moves_data =
          moves_data || (instruction.as<prim::Reshape>() == nullptr && instruction.as<prim::Constant>() == nullptr);
    }
    int64_t read = 0;
    int64_t written = 0;
    for (size_t i = 0; i < visit.inputs.size(); ++i) read += narrowing->second.inputs[i] ? visit.inputs[i].size() : 0;
    for (size_t i = 0; i < visit.outputs.size(); ++i)
      written += narrowing->second.outputs[i] ? visit.outputs[i].size() : 0;
    if (node.op.starts_with("Gather") || node.is("Slice")) read = written;
    readback_.add(sensitivities.elements_moved, moves_data ? static_cast<double>(read + written) : 0);
    readback_.add(sensitivities.multiply_adds, static_cast<double>(builder_.multiply_adds(visit.begin, visit.end)));
  }

  static Value price_of(Value error, const std::vector<Value>& adjoints) {
    Value total;
    for (const Value& adjoint : adjoints) {
      const Value moved = square(reduce_all(Scalar::kAdd, mul_or_zero(adjoint, error)));
      total = total ? total + moved : moved;
    }
    return total / static_cast<double>(adjoints.size());
  }

  /// Where the price of rounding a value to `half` goes.
  struct Account {
    Sensitivity* total;
    DType half;
    double* underflow = nullptr;
  };

  struct Readings {
    Value measured;
    Value independent;
    Value underflow;
  };

  static Readings read_prices(Value value, DType half, const std::vector<Value>& adjoints) {
    const Value error = difference(cast(value, half), value);
    Value squares;
    for (const Value& adjoint : adjoints) {
      const Value moved = square(mul_or_zero(adjoint, error));
      squares = squares ? squares + moved : moved;
    }
    const auto mean_total = [&](Value terms) {
      return reduce_all(Scalar::kAdd, terms) / static_cast<double>(adjoints.size());
    };
    return {price_of(error, adjoints), mean_total(squares),
            mean_total(select(abs(value) < format_of(half).smallest_normal, squares, 0.0))};
  }

  void price_tensors(Value value, const std::vector<Value>& adjoints) {
    const auto found = prices_.find(value.id());
    if (found == prices_.end()) return;
    for (const auto& [total, half, underflow] : found->second) {
      // The adjoint of a tensor with one reader is a view of that reader's, so the two have the same price.
      Readings& readings = priced_[{unviewed(value).id(), unviewed(adjoints[0]).id(), half}];
      if (!readings.measured) readings = read_prices(value, half, adjoints);
      total->seen = true;
      readback_.add(total->measured, readings.measured);
      readback_.add(total->independent, readings.independent);
      if (underflow != nullptr) readback_.add(*underflow, readings.underflow);
    }
  }

  /// The node's outputs from rounded weights; empty if it has none. That is one more forward pass, where the weights'
  /// own adjoints would be one for each backward pass.
  std::vector<Value> with_rounded_weights(const Visit& visit, NodeSensitivity& sensitivities) {
    const auto narrowing = retyper_.narrowings().find(visit.node->id());
    std::vector<Value> inputs = visit.inputs;
    int64_t largest = 0;
    for (size_t index = 0; index < inputs.size() && narrowing != retyper_.narrowings().end(); ++index) {
      const std::string& name = visit.node->inputs[index];
      if (!narrowing->second.inputs[index] || !is_weight(inputs[index]) || retyper_.is_exact_weight(*visit.node, index))
        continue;
      inputs[index] = rounded_weight(inputs[index], retyper_, narrowing->second.half);
      if (inputs[index].size() > largest) sensitivities.main_weight = name;
      largest = std::max(largest, inputs[index].size());
    }
    return largest > 0 ? recompute_node(lowering_, visit, inputs, {}) : std::vector<Value>{};
  }

  void price_node(const Visit& visit, size_t output, const std::vector<Value>& adjoints) {
    NodeSensitivity& sensitivities = sensitivities_.nodes[visit.node->id()];
    auto [shadows, added] = shadows_.try_emplace(&visit);
    auto& [weights, arithmetic] = shadows->second;
    if (added) weights = with_rounded_weights(visit, sensitivities);
    if (added && is_affected(builder_, visit, numerics_))
      arithmetic = recompute_node(lowering_, visit, visit.inputs, numerics_);
    if (!weights.empty()) {
      const Value error = difference(weights[output], visit.outputs[output]);
      const Dims axes = shared_axes(visit, visit.outputs[output], sensitivities.main_weight);
      for (const Value& adjoint : adjoints) {
        const Value by_channel =
            sum(mul_or_zero(adjoint, error), axes) / std::sqrt(static_cast<double>(adjoints.size()));
        readback_.add(sensitivities.weight_price, square(reduce_all(Scalar::kAdd, by_channel)));
        readback_.add(sensitivities.weight_forecast, reduce_all(Scalar::kAdd, square(by_channel)));
      }
      readback_.add(sensitivities.weight_squares, reduce_all(Scalar::kAdd, square(error)));
    }
    if (!arithmetic.empty())
      readback_.add(sensitivities.arithmetic_price,
                    price_of(difference(arithmetic[output], visit.outputs[output]), adjoints));
  }

  Lowering& lowering_;
  Builder& builder_;
  Retyper& retyper_;
  Sensitivities& sensitivities_;
  Readback& readback_;
  Numerics numerics_;
  std::unordered_set<std::string> body_inputs_;  // of loops, which no node writes
  std::unordered_map<ValueId, std::vector<Account>> prices_;
  std::unordered_map<ValueId, Value> largest_;
  std::map<std::tuple<ValueId, ValueId, DType>, Readings> priced_;                       // by value and first adjoint
  std::unordered_map<ValueId, std::vector<std::pair<const Visit*, size_t>>> producers_;  // and which output it is
  std::unordered_map<const Visit*, std::pair<std::vector<Value>, std::vector<Value>>> shadows_;
};

}  // namespace

SensitivityMeter::SensitivityMeter(const Reference& reference, Retyper& retyper, Numerics numerics, size_t passes)
    : reference_(reference),
      passes_(passes),
      runner_(
          retyper.model(), reference.job().devices, reference.job().devices.chosen(), {},
          [this, &retyper, numerics](Lowering& lowering) {
            Measurement(lowering, retyper, sensitivities_, readback_, numerics).append(static_cast<ptrdiff_t>(passes_));
            return readback_.outputs(lowering.builder());
          }) {}

Sensitivities SensitivityMeter::measure(const OutputWeights& emphasis, size_t runs) {
  const std::vector<Sample>& samples = reference_.samples();
  readback_.reset();
  for (size_t index = 0; index < samples.size(); ++index) {
    const int count = emphasis.runs_of(index, runs);
    for (int run = 0; run < count; ++run) {
      reference_.job().options.progress(fmt::format("pricing each node: sample {} of {}", index + 1, samples.size()));
      Sample probed = samples[index];
      for (size_t output = 0; output < reference_.outputs(index).size(); ++output) {
        for (size_t pass = 0; pass < passes_; ++pass)
          probed.inputs.push_back(emphasis.probe(index, output, count, random_));
      }
      readback_.gather(run_sample(runner_, probed));
    }
  }
  return sensitivities_;
}

Sensitivities measure_sensitivities(const Reference& reference, Retyper& retyper, Numerics numerics, size_t passes) {
  constexpr size_t kMostPassesPerRun = 4;
  const size_t samples = reference.samples().size();
  return SensitivityMeter(reference, retyper, numerics, std::clamp<size_t>(passes / samples, 1, kMostPassesPerRun))
      .measure(OutputWeights(reference), samples);
}

void add_prices(Sensitivities& sensitivities, const Sensitivities& more, double weight) {
  const auto add = [weight](Sensitivity& price, const Sensitivity& other) {
    const double amount = price.amount() + weight * other.amount();
    price = {amount, amount, price.seen};
  };
  for (auto& [name, tensor] : sensitivities.tensors) {
    if (const auto found = more.tensors.find(name); found != more.tensors.end())
      add(tensor.stored, found->second.stored);
  }
  for (auto& [id, node] : sensitivities.nodes) {
    const auto found = more.nodes.find(id);
    if (found == more.nodes.end()) continue;
    node.weight_price += weight * found->second.weight_price;
    node.weight_forecast += weight * found->second.weight_forecast;
    node.arithmetic_price += weight * found->second.arithmetic_price;
    if (node.byte_price) *node.byte_price += weight * std::fmax(found->second.byte_price.value_or(0), 0);
    for (size_t index = 0; index < node.reads.size(); ++index) add(node.reads[index], found->second.reads[index]);
  }
}

}  // namespace halfwise
