#include "explain/profile.h"

#include <cmath>
#include <map>
#include <random>

#include "explain/gauges.h"
#include "explain/replay.h"
#include "program/arithmetic.h"
#include "program/derivative.h"
#include "program/movement.h"

namespace halfwise {
namespace {

/// Backward passes over all samples together.
constexpr size_t kPasses = 12;
constexpr size_t kMostPassesPerRun = 4;

/// The value that `value` only reshapes or transposes.
Value unviewed(Value value) {
  while (value.instruction().as<prim::Reshape>() != nullptr || value.instruction().as<prim::Transpose>() != nullptr) {
    value = Value(&value.builder(), value.instruction().args[0]);
  }
  return value;
}

/// Appends the measurements to one lowering of the model.
class Measurement {
 public:
  Measurement(Lowering& lowering, Retyper& retyper, Profile& profile, Gauges& gauges, Numerics numerics)
      : lowering_(lowering),
        builder_(lowering.builder()),
        retyper_(retyper),
        profile_(profile),
        gauges_(gauges),
        numerics_(numerics) {}

  /// After the model's own inputs, the builder has `passes` probes for each output.
  void append(ptrdiff_t passes) {
    lowering_.separate_reads();
    const std::vector<Value> outputs = lowering_.lower_model();
    const ValueId forward_end = builder_.size();
    auto input = builder_.inputs().begin();
    for (const Port& port : retyper_.model().graph.inputs) watch(port.name, *input++);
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
  void watch(const std::string& name, Value value) {
    if (!value || value.dtype() != DType::kF32) return;
    TensorProfile& tensor = profile_.tensors[name];
    gauges_.add(tensor.elements, static_cast<double>(value.size()));
    if (value.size() == 0) return;
    Value& largest = largest_[unviewed(value).id()];
    if (!largest) largest = largest_finite(unviewed(value));
    gauges_.keep_largest(tensor.largest, largest);
    underflows_[value.id()].push_back(&tensor.underflow_price);
    prices_[value.id()].push_back(&tensor.stored);
    if (is_weight(value)) tensor.stored.seen = true;
  }

  void watch(const Visit& visit) {
    const Node& node = *visit.node;
    NodeProfile& profile = profile_.nodes[node.id()];
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      if (body_inputs_.contains(node.inputs[index])) watch(node.inputs[index], visit.inputs[index]);
    }
    for (size_t index = 0; index < visit.outputs.size(); ++index) {
      const Value output = visit.outputs[index];
      watch(node.outputs[index], output);
      if (output) producers_[output.id()].emplace_back(&visit, index);
      profile.is_static = profile.is_static && (!output || builder_.is_static(output));
    }
    const auto narrowing = retyper_.narrowings().find(node.id());
    if (narrowing == retyper_.narrowings().end()) return;

    profile.reads.resize(visit.inputs.size());
    for (size_t index = 0; index < visit.inputs.size(); ++index) {
      const Value input = visit.inputs[index];
      if (!narrowing->second.inputs[index]) continue;
      const bool repeated = std::ranges::find(node.inputs, node.inputs[index]) < node.inputs.begin() + index;
      if (repeated || is_weight(input)) {
        profile.reads[index].seen = true;
      } else {
        prices_[input.id()].push_back(&profile.reads[index]);
      }
    }

    bool moves_data = false;
    for (ValueId id = visit.begin; id < visit.end; ++id) {
      const Instruction& instruction = builder_[id];
      profile.is_exact = profile.is_exact && (!is_float(instruction.dtype) || instruction.is_exact());
      moves_data =
          moves_data || (instruction.as<prim::Reshape>() == nullptr && instruction.as<prim::Constant>() == nullptr);
    }
    int64_t read = 0;
    int64_t written = 0;
    for (size_t i = 0; i < visit.inputs.size(); ++i) read += narrowing->second.inputs[i] ? visit.inputs[i].size() : 0;
    for (size_t i = 0; i < visit.outputs.size(); ++i)
      written += narrowing->second.outputs[i] ? visit.outputs[i].size() : 0;
    if (node.op.starts_with("Gather") || node.is("Slice")) read = written;
    gauges_.add(profile.elements_moved, moves_data ? static_cast<double>(read + written) : 0);
    gauges_.add(profile.multiply_adds, static_cast<double>(builder_.multiply_adds(visit.begin, visit.end)));
  }

  static Value price_of(Value error, const std::vector<Value>& adjoints) {
    Value total;
    for (const Value& adjoint : adjoints) {
      const Value moved = square(reduce_all(Scalar::kAdd, mul_or_zero(adjoint, error)));
      total = total ? total + moved : moved;
    }
    return total / static_cast<double>(adjoints.size());
  }

  struct Readings {
    Value measured;
    Value independent;
    Value underflow;
  };

  [[nodiscard]] Readings read_prices(Value value, const std::vector<Value>& adjoints) const {
    const Value error = difference(cast(value, retyper_.half()), value);
    Value squares;
    for (const Value& adjoint : adjoints) {
      const Value moved = square(mul_or_zero(adjoint, error));
      squares = squares ? squares + moved : moved;
    }
    const auto mean_total = [&](Value terms) {
      return reduce_all(Scalar::kAdd, terms) / static_cast<double>(adjoints.size());
    };
    return {price_of(error, adjoints), mean_total(squares),
            mean_total(select(abs(value) < format_of(retyper_.half()).smallest_normal, squares, 0.0))};
  }

  void price_tensors(Value value, const std::vector<Value>& adjoints) {
    const auto found = prices_.find(value.id());
    if (found == prices_.end()) return;
    // The adjoint of a tensor with one reader is a view of that reader's, so the two have the same price.
    Readings& readings = priced_[{unviewed(value).id(), unviewed(adjoints[0]).id()}];
    if (!readings.measured) readings = read_prices(value, adjoints);
    for (Price* total : found->second) {
      total->seen = true;
      gauges_.add(total->measured, readings.measured);
      gauges_.add(total->independent, readings.independent);
    }
    for (double* total : underflows_[value.id()]) gauges_.add(*total, readings.underflow);
  }

  /// The node's outputs from rounded weights; empty if it has none. That is one more forward pass, where the weights'
  /// own adjoints would be one for each backward pass.
  std::vector<Value> with_rounded_weights(const Visit& visit, NodeProfile& profile) {
    const auto narrowing = retyper_.narrowings().find(visit.node->id());
    std::vector<Value> inputs = visit.inputs;
    int64_t largest = 0;
    for (size_t index = 0; index < inputs.size() && narrowing != retyper_.narrowings().end(); ++index) {
      const std::string& name = visit.node->inputs[index];
      if (!narrowing->second.inputs[index] || !is_weight(inputs[index]) || retyper_.is_exact_weight(name)) continue;
      inputs[index] = rounded_weight(inputs[index], retyper_);
      if (inputs[index].size() > largest) profile.main_weight = name;
      largest = std::max(largest, inputs[index].size());
    }
    return largest > 0 ? replay(lowering_, visit, inputs, {}) : std::vector<Value>{};
  }

  void price_node(const Visit& visit, size_t output, const std::vector<Value>& adjoints) {
    NodeProfile& profile = profile_.nodes[visit.node->id()];
    auto [shadows, added] = shadows_.try_emplace(&visit);
    auto& [weights, arithmetic] = shadows->second;
    if (added) weights = with_rounded_weights(visit, profile);
    if (added && is_affected(builder_, visit, numerics_))
      arithmetic = replay(lowering_, visit, visit.inputs, numerics_);
    if (!weights.empty()) {
      const Value error = difference(weights[output], visit.outputs[output]);
      gauges_.add(profile.weight_price, price_of(error, adjoints));
      gauges_.add(profile.weight_squares, reduce_all(Scalar::kAdd, square(error)));
    }
    if (!arithmetic.empty())
      gauges_.add(profile.arithmetic_price, price_of(difference(arithmetic[output], visit.outputs[output]), adjoints));
  }

  Lowering& lowering_;
  Builder& builder_;
  Retyper& retyper_;
  Profile& profile_;
  Gauges& gauges_;
  Numerics numerics_;
  std::unordered_set<std::string> body_inputs_;  // of loops, which no node writes
  std::unordered_map<ValueId, std::vector<Price*>> prices_;
  std::unordered_map<ValueId, std::vector<double*>> underflows_;
  std::unordered_map<ValueId, Value> largest_;
  std::map<std::pair<ValueId, ValueId>, Readings> priced_;                               // by value and first adjoint
  std::unordered_map<ValueId, std::vector<std::pair<const Visit*, size_t>>> producers_;  // and which output it is
  std::unordered_map<const Visit*, std::pair<std::vector<Value>, std::vector<Value>>> shadows_;
};

}  // namespace

Profile measure_profile(const Reference& reference, Retyper& retyper, const Focus& focus, Numerics numerics) {
  const Job& job = reference.job();
  const size_t passes = std::clamp<size_t>(kPasses / job.samples.size(), 1, kMostPassesPerRun);
  Profile profile;
  for_each_graph(retyper.model().graph, [&](const Graph& graph) {
    for (const Weight& weight : graph.weights) {
      if (weight.tensor.dtype() == DType::kF32)
        profile.weights[weight.name] = take_census(weight.tensor, format_of(retyper.half()));
    }
  });
  Gauges gauges;
  Runner runner(retyper.model(), job.devices, job.devices.chosen(), {}, [&](Lowering& lowering) {
    Measurement(lowering, retyper, profile, gauges, numerics).append(static_cast<ptrdiff_t>(passes));
    return gauges.outputs(lowering.builder());
  });
  std::mt19937_64 random(0);  // NOLINT(cert-msc51-cpp): the same inputs must give the same plan
  for (size_t index = 0; index < job.samples.size(); ++index) {
    job.options.progress(fmt::format("pricing each node: sample {} of {}", index + 1, job.samples.size()));
    const auto runs =
        static_cast<int>(std::lround(focus.share(index) * static_cast<double>(job.samples.size()) + 0.25));
    for (int run = 0; run < runs; ++run) {
      Sample probed = job.samples[index];
      for (size_t output = 0; output < reference.outputs(index).size(); ++output) {
        for (size_t pass = 0; pass < passes; ++pass) probed.inputs.push_back(focus.probe(index, output, runs, random));
      }
      gauges.gather(run_sample(runner, probed));
    }
  }
  return profile;
}

void refocus(Profile& profile, const Profile& focused) {
  constexpr double kKept = 0.05;
  const auto blend = [](Price& price, const Price& sharper) {
    const double amount = kKept * price.amount() + sharper.amount();
    price = {amount, amount, price.seen};
  };
  for (auto& [name, tensor] : profile.tensors) {
    const auto found = focused.tensors.find(name);
    blend(tensor.stored, found != focused.tensors.end() ? found->second.stored : Price{});
  }
  for (auto& [id, node] : profile.nodes) {
    const auto found = focused.nodes.find(id);
    const bool ran = found != focused.nodes.end();
    node.weight_price = kKept * node.weight_price + (ran ? found->second.weight_price : 0);
    node.arithmetic_price = kKept * node.arithmetic_price + (ran ? found->second.arithmetic_price : 0);
    for (size_t index = 0; index < node.reads.size(); ++index)
      blend(node.reads[index], ran ? found->second.reads[index] : Price{});
  }
}

}  // namespace halfwise
