#include "measure/workload.h"

#include <algorithm>

#include "runtime/runner.h"

namespace halfwise {
namespace {

std::vector<Dims> shapes_or_nothing(const std::vector<Value>& values) {
  std::vector<Dims> shapes;
  shapes.reserve(values.size());
  for (const Value& value : values) shapes.push_back(value ? value.shape() : Dims{0});
  return shapes;
}

NodeWork work_in(const Builder& builder, const Visit& visit) {
  NodeWork work{{{shapes_or_nothing(visit.inputs), shapes_or_nothing(visit.outputs),
                  static_cast<double>(builder.multiply_adds(visit.begin, visit.end)), 1}}};
  work.is_static = std::ranges::all_of(visit.outputs, [&](Value value) { return !value || builder.is_static(value); });
  for (ValueId id = visit.begin; id < visit.end; ++id) {
    const Instruction& instruction = builder[id];
    if (instruction.as<prim::Reshape>() != nullptr || instruction.as<prim::Constant>() != nullptr) continue;
    work.is_view = false;
    work.is_pointwise =
        work.is_pointwise && (instruction.args.empty() || instruction.as<prim::Broadcast>() != nullptr ||
                              instruction.as<prim::Elementwise>() != nullptr);
  }
  return work;
}

void add_work(NodeWork& total, const NodeWork& more) {
  total.is_static = total.is_static && more.is_static;
  total.is_view = total.is_view && more.is_view;
  total.is_pointwise = total.is_pointwise && more.is_pointwise;
  for (const NodeRuns& runs : more.runs) {
    const auto same = std::ranges::find_if(total.runs, [&](const NodeRuns& known) {
      return known.inputs == runs.inputs && known.outputs == runs.outputs;
    });
    if (same == total.runs.end()) {
      total.runs.push_back(runs);
    } else {
      same->count += runs.count;
    }
  }
}

void add_tensor_work(TensorWork& total, const Dims& shape, double count) {
  total.elements += count * static_cast<double>(element_count(shape));
  total.count += count;
}

}  // namespace

const NodeWork* Workload::work_of(const Node* node) const {
  const auto found = node == nullptr ? nodes.end() : nodes.find(node->id());
  return found == nodes.end() || found->second.is_static ? nullptr : &found->second;
}

bool Workload::is_matmul_or_conv(const Node* node) const {
  return work_of(node) != nullptr && work_of(node)->runs[0].multiply_adds > 0 && node->subgraphs().empty();
}

TensorWork Workload::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? TensorWork() : found->second;
}

Workload measure_workload(const Model& model, std::span<const Sample> samples, const Devices& devices) {
  // The program of a path through the model returns only the number of that path.
  std::vector<std::unordered_map<std::string, NodeWork>> paths;
  Runner runner(model, devices, devices.cpu(), {}, [&](Lowering& lowering) {
    lowering.lower_model();
    auto& path = paths.emplace_back();
    for (const Visit& visit : lowering.visits()) add_work(path[visit.node->id()], work_in(lowering.builder(), visit));
    return std::vector{lowering.builder().constant(Tensor::of_ints({std::ssize(paths) - 1}, {}))};
  });

  Workload workload;
  for (const Sample& sample : samples) {
    const int64_t path = runner.run(sample.inputs)[0].to_ints()[0];
    for (const auto& [id, work] : paths[path]) add_work(workload.nodes[id], work);
    for (size_t index = 0; index < model.graph.inputs.size(); ++index)
      add_tensor_work(workload.tensors[model.graph.inputs[index].name], sample.inputs[index].shape(), 1);
  }
  for_each_node(model.graph, [&](const Node& node) {
    const auto found = workload.nodes.find(node.id());
    if (found == workload.nodes.end()) return;
    for (const NodeRuns& runs : found->second.runs) {
      for (size_t index = 0; index < runs.outputs.size(); ++index) {
        if (!node.outputs[index].empty())
          add_tensor_work(workload.tensors[node.outputs[index]], runs.outputs[index], runs.count);
      }
    }
  });
  workload.types = runner.types();
  workload.samples = static_cast<double>(samples.size());
  workload.data_decides = !runner.host_nodes().empty();
  return workload;
}

}  // namespace halfwise
