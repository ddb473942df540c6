#include "ops/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "ops/foreign.h"
#include "ops/node_style.h"
#include "ops/operators.h"
#include "ops/schema.h"

namespace halfwise {

void check_operators(const Model& model) {
  std::map<std::string, std::string> missing;  // each operator, and the first node that has it
  for_each_node(model.graph, [&](const Node& node) {
    if (!is_foreign(node, model.opset())) return;
    missing.emplace(qualified_op(node), node.name.empty() ? node.id() : node.name);
  });
  if (missing.empty() || has_foreign_runtime()) return;
  std::vector<std::string> places;
  places.reserve(missing.size());
  for (const auto& [op, node] : missing) places.push_back(fmt::format("{} (node '{}')", op, node));
  throw InputError(
      "no available runtime knows the operator {} at opset {}. halfwise's Python package hands such operators to ONNX "
      "Runtime, so install halfwise[onnxruntime]; or cut the model before this node",
      fmt::join(places, ", "), model.opset());
}

std::vector<Value> Lowering::lower_model() {
  const std::vector<Value>& fed = builder_.inputs();
  std::vector<Value> outputs = lower_graph(model_.graph, {fed.begin(), fed.begin() + std::ssize(model_.graph.inputs)});
  for (size_t index = 0; index < outputs.size(); ++index) {
    const std::string& name = model_.graph.outputs[index].name;
    if (types_.at(name) == DType::kContainer)
      throw InputError(
          "the output '{}' is a sequence or an optional, and halfwise compares only tensors; end the model with "
          "ConcatFromSequence, SequenceAt or OptionalGetElement",
          name);
    outputs[index] = cast(outputs[index], types_.at(name));
  }
  builder_.end_model();
  return outputs;
}

std::vector<Value> Lowering::read_inputs(const Node& node) {
  std::vector<Value> inputs;
  for (const std::string& name : node.inputs) {
    Value value = name.empty() ? Value() : values_.at(name);
    if (separate_reads_ && value && is_float(value.dtype()) && value.instruction().as<prim::Constant>() == nullptr) {
      const size_t first = std::ranges::find(node.inputs, name) - node.inputs.begin();
      value =
          first < inputs.size() ? inputs[first] : builder_.emit(prim::Reshape{}, {value}, value.dtype(), value.shape());
    }
    inputs.push_back(value);
  }
  return inputs;
}

/// Tensor cores cut an FP32 sum off towards 0 after each block of terms, where others round it. Those errors add up,
/// and are what is left once the factors are split. This takes half of the last bit for each block.
void Lowering::truncate_sums(Visit& visit) {
  const Node& node = *visit.node;
  if (!node.is_any({"MatMul", "Gemm", "Conv", "ConvTranspose"}) || types_.at(node.id()) != DType::kF32 ||
      visit.outputs[0].size() == 0)
    return;
  const bool has_half_factors =
      node.is_any({"MatMul", "Gemm"}) && is_half(visit.inputs[0].dtype()) && is_half(visit.inputs[1].dtype());
  if (!numerics_.tf32 && !has_half_factors) return;
  const int64_t terms = builder_.multiply_adds(visit.begin, builder_.size()) / visit.outputs[0].size();
  const int64_t blocks = terms / (numerics_.tf32 ? kTensorCoreBlock / 2 : kTensorCoreBlock);
  if (blocks < 2) return;
  const double loss = 0x1p-24 * static_cast<double>(blocks);
  visit.outputs[0] = visit.outputs[0] * (1 - loss);
  // A Gemm adds its third input afterwards.
  if (node.is("Gemm") && visit.inputs.size() > 2 && visit.inputs[2])
    visit.outputs[0] = visit.outputs[0] + visit.inputs[2] * (loss * node.get("beta", 1.0F));
}

std::vector<Value> Lowering::lower_graph(const Graph& graph, const std::vector<Value>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    throw InputError("the graph '{}' takes {} inputs, but is given {}", graph.name, graph.inputs.size(), inputs.size());
  }
  if (++runs_[&graph] > kMostNestedIterations)
    throw InputError("its body runs more than {} times in all; give inputs that end it sooner",
                     grouped(kMostNestedIterations));
  for (size_t index = 0; index < inputs.size(); ++index) values_[graph.inputs[index].name] = inputs[index];
  for (const Weight& weight : graph.weights) values_[weight.name] = builder_.constant(weight.tensor);
  for (const Node& node : graph.nodes) {
    Visit visit{&node, read_inputs(node), {}, builder_.size(), 0, repeats_[&node]++};
    visit.outputs =
        lower_node(visit, visit.inputs, types_.at(node.id()) == DType::kF16 ? for_fp16(numerics_) : Numerics());
    if (numerics_.styles != nullptr) truncate_sums(visit);
    visit.end = builder_.size();
    visit.inner = std::exchange(inner_, {});
    for (size_t index = 0; index < node.outputs.size(); ++index) values_[node.outputs[index]] = visit.outputs[index];
    visits_.push_back(std::move(visit));
  }
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& output : graph.outputs) outputs.push_back(values_.at(output.name));
  return outputs;
}

Value Lowering::contain(Container container) {
  const Value stand_in = builder_.constant(Tensor(DType::kU8, {0}));
  containers_.emplace(stand_in.id(), std::move(container));
  return stand_in;
}

const Lowering::Container* Lowering::container(Value value) const {
  const auto found = containers_.find(value.id());
  return found == containers_.end() ? nullptr : &found->second;
}

std::vector<Value> Lowering::lower_node(const Visit& visit, const std::vector<Value>& inputs, Numerics as_fp16) {
  const Node& node = *visit.node;
  builder_.set_origin(node.label());
  try {
    const StyleScope style(builder_, style_of(node, inputs, as_fp16),
                           {inputs.begin() + (inputs.empty() ? 0 : 1), inputs.end()});
    const Call call(node, inputs, *this, visit.repeat);
    std::vector<Value> outputs = is_foreign(node, model_.opset()) ? lower_foreign(call) : Operators::all().lower(call);
    outputs.resize(node.outputs.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const std::string& name = node.outputs[index];
      if (name.empty()) {
        outputs[index] = {};
      } else if (!outputs[index] || types_.at(name) == DType::kUndefined) {
        throw InputError("halfwise does not compute its output '{}', or lacks that output's type", name);
      } else if (types_.at(name) != DType::kContainer) {
        outputs[index] = fit(outputs[index], types_.at(name));
        check_rank(outputs[index].shape().size(), "its result");
        require_memory(outputs[index].size(), size_of(types_.at(name)), "its result");
      }
    }
    return outputs;
  } catch (const InputError& error) {
    throw InputError("{}: {}", node.label(), error.what());
  }
}

}  // namespace halfwise
