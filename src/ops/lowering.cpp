#include "ops/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ops/operators.h"
#include "ops/schema.h"
#include "tensor/error.h"

namespace halfwise {

void check_operators(const Model& model) {
  std::map<std::string, std::string> missing;  // each operator, and the first node that has it
  for_each_node(model.graph, [&](const Node& node) {
    if (find_schema(node, model.opset()) != nullptr && Operators::all().has(node.op)) return;
    missing.emplace(node.domain.empty() ? node.op : node.domain + "." + node.op,
                    node.name.empty() ? node.id() : node.name);
  });
  if (missing.empty()) return;
  std::vector<std::string> places;
  places.reserve(missing.size());
  for (const auto& [op, node] : missing) places.push_back(fmt::format("{} (node '{}')", op, node));
  throw InputError(
      "no available runtime knows the operator {} at opset {}; export the model with the operators that "
      "docs/operators.md lists, or cut it before this node",
      fmt::join(places, ", "), model.opset());
}

std::vector<Value> Lowering::lower_model() {
  const std::vector<Value>& fed = builder_.inputs();
  std::vector<Value> outputs = lower_graph(model_.graph, {fed.begin(), fed.begin() + std::ssize(model_.graph.inputs)});
  for (size_t index = 0; index < outputs.size(); ++index) {
    outputs[index] = cast(outputs[index], types_.at(model_.graph.outputs[index].name));
  }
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

std::vector<Value> Lowering::lower_graph(const Graph& graph, const std::vector<Value>& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    throw InputError("the graph '{}' takes {} inputs, but is given {}", graph.name, graph.inputs.size(), inputs.size());
  }
  for (size_t index = 0; index < inputs.size(); ++index) values_[graph.inputs[index].name] = inputs[index];
  for (const Weight& weight : graph.weights) values_[weight.name] = builder_.constant(weight.tensor);
  for (const Node& node : graph.nodes) {
    Visit visit{&node, read_inputs(node), {}, builder_.size(), 0};
    visit.outputs = lower_node(node, visit.inputs, numerics_.half_sums && types_.at(node.id()) == DType::kF16);
    visit.end = builder_.size();
    for (size_t index = 0; index < node.outputs.size(); ++index) values_[node.outputs[index]] = visit.outputs[index];
    visits_.push_back(std::move(visit));
  }
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& output : graph.outputs) outputs.push_back(values_.at(output.name));
  return outputs;
}

std::vector<Value> Lowering::lower_node(const Node& node, const std::vector<Value>& inputs, bool half_sums) {
  builder_.set_origin(node.label());
  builder_.set_half_sums(half_sums && !node.op.ends_with("Normalization") &&
                         node.find<int64_t>("hidden_size") == nullptr);
  try {
    std::vector<Value> outputs = Operators::all().lower(Call(node, inputs, *this));
    builder_.set_half_sums(false);
    outputs.resize(node.outputs.size());
    for (size_t index = 0; index < outputs.size(); ++index) {
      const std::string& name = node.outputs[index];
      if (name.empty()) {
        outputs[index] = {};
      } else if (!outputs[index] || types_.at(name) == DType::kUndefined) {
        throw InputError("halfwise does not compute its output '{}', or lacks that output's type", name);
      } else {
        outputs[index] = fit(outputs[index], types_.at(name));
      }
    }
    return outputs;
  } catch (const InputError& error) {
    builder_.set_half_sums(false);
    throw InputError("{}: {}", node.label(), error.what());
  }
}

}  // namespace halfwise
