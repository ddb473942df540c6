#include "rewrite/repair/graph_editor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/runner.h"

namespace halfwise {

Editor::Editor(const Graph& graph, const Editor* outer, EditContext& context)
    : outer_(outer), context_(context), shell_(graph) {
  for (const Weight& weight : graph.weights) weights_[weight.name] = weight.tensor;
  for (const Port& output : graph.outputs) escaping_.insert(output.name);
  for (Node& node : std::exchange(shell_.nodes, {})) {
    if (!node.subgraphs().empty()) std::ranges::copy(node.reads(), std::inserter(escaping_, escaping_.end()));
    link(nodes_.insert(nodes_.end(), std::move(node)));
  }
}

void Editor::link(Place node) {
  places_[&*node] = node;
  for (const std::string& input : node->inputs) reads_[input].push_back(&*node);
  for (const std::string& output : node->outputs) {
    if (!output.empty()) writers_[output] = &*node;
  }
}

Graph Editor::graph() const {
  Graph result = shell_;
  std::erase_if(result.weights, [this](const Weight& weight) { return !weights_.contains(weight.name); });
  for (Weight& weight : result.weights) weight.tensor = weights_.at(weight.name);
  std::ranges::copy_if(nodes_, std::back_inserter(result.nodes), [](const Node& node) { return !node.op.empty(); });
  return result;
}

std::vector<Node*> Editor::nodes() {
  std::vector<Node*> live;
  for (Node& node : nodes_) {
    if (!node.op.empty()) live.push_back(&node);
  }
  return live;
}

bool Editor::is_open(const Node& node) const {
  return !node.op.empty() && node.domain.empty() && range(node.id()).is_fp32 && node.subgraphs().empty() &&
         !context_.options.frozen.contains(node.id());
}

Node* Editor::writer(const std::string& tensor) const {
  Node* node = any_writer(tensor);
  return node != nullptr && is_open(*node) ? node : nullptr;
}

Node* Editor::any_writer(const std::string& tensor) const {
  const auto found = writers_.find(tensor);
  return found == writers_.end() ? nullptr : found->second;
}

bool Editor::defines(const std::string& tensor) const {
  return writers_.contains(tensor) || weights_.contains(tensor) ||
         std::ranges::count(shell_.inputs, tensor, &Port::name) > 0;
}

std::vector<Node*> Editor::readers(const std::string& tensor) const {
  const auto found = reads_.find(tensor);
  std::vector<Node*> nodes = found == reads_.end() ? std::vector<Node*>() : found->second;
  std::erase_if(nodes, [](const Node* node) { return node->is("Shape") || node->is("Size"); });
  return nodes;
}

bool Editor::is_private(const std::string& tensor) const { return !escapes(tensor) && readers(tensor).size() == 1; }

const Tensor* Editor::constant(const std::string& tensor) const {
  if (const auto found = weights_.find(tensor); found != weights_.end()) return &found->second;
  return outer_ != nullptr ? outer_->constant(tensor) : nullptr;
}

std::optional<double> Editor::scalar(const std::string& tensor) const {
  const Tensor* weight = constant(tensor);
  if (weight == nullptr || weight->size() != 1 || weight->dtype() != DType::kF32) return std::nullopt;
  return weight->elements<float>()[0];
}

TensorRange Editor::range(const std::string& tensor) const {
  const auto found = context_.ranges.find(tensor);
  return found == context_.ranges.end() ? TensorRange() : found->second;
}

bool Editor::is_too_large(double magnitude) const {
  return magnitude * context_.options.headroom > context_.options.format.largest;
}

std::optional<Repair> Editor::decide(Repair edit, bool helps) {
  if (const auto& script = context_.options.script) {
    // A standard operator may be fused again, at the same tensor, into one of a runtime's domain.
    const auto found = std::ranges::find_if(*script, [&](const Repair& listed) {
      return listed.kind == edit.kind && listed.tensor == edit.tensor &&
             listed.is_runtime_fusion() == edit.is_runtime_fusion();
    });
    helps = found != script->end();
    if (helps) edit.value = found->value;
  }
  return helps ? std::optional(context_.edits.emplace_back(std::move(edit))) : std::nullopt;
}

std::string Editor::add_weight(const std::string& hint, Tensor tensor) {
  std::string name = context_.names.fresh(hint);
  shell_.weights.push_back({name, {}});
  weights_[name] = std::move(tensor);
  return name;
}

Node& Editor::insert(const Node& before, Node node) {
  const auto place = nodes_.insert(places_.at(&before), std::move(node));
  link(place);
  return *place;
}

std::string Editor::add(const Node& before, const std::string& hint, Node node) {
  node.outputs = {context_.names.fresh(hint)};
  node.name = context_.names.fresh(node.id() + "/" + node.op);
  return insert(before, std::move(node)).id();
}

void Editor::replace(Node& node, Node other) {
  set_inputs(node, std::move(other.inputs));
  node.op = std::move(other.op);
  node.domain = std::move(other.domain);
  node.attributes = std::move(other.attributes);
}

void Editor::take_output(Node& node, size_t index, Node& source) {
  node.outputs.resize(std::max(node.outputs.size(), index + 1));
  node.outputs[index] = source.id();
  writers_[source.id()] = &node;
  remove(source);
}

void Editor::replace_by_weights(Node& node, const std::vector<Tensor>& values) {
  for (size_t index = 0; index < values.size(); ++index) {
    shell_.weights.push_back({node.outputs[index], {}});
    weights_[node.outputs[index]] = values[index];
  }
  remove(node);
}

void Editor::set_inputs(Node& node, std::vector<std::string> inputs) {
  for (const std::string& input : inputs) reads_[input].push_back(&node);
  for (const std::string& old : std::exchange(node.inputs, std::move(inputs))) {
    reads_[old].erase(std::ranges::find(reads_[old], &node));
    remove_if_unread(old);
  }
}

void Editor::set_input(Node& node, size_t index, const std::string& tensor) {
  std::vector<std::string> inputs = node.inputs;
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = tensor;
  set_inputs(node, std::move(inputs));
}

void Editor::change_weight(Node& node, size_t index, Tensor weight) {
  const bool exists = index < node.inputs.size() && !node.inputs[index].empty();
  const std::string old = exists ? node.inputs[index] : node.inputs[1] + "_bias";
  set_input(node, index, add_weight(old.substr(0, old.find("_repaired")) + "_repaired", std::move(weight)));
}

void Editor::remove(Node& node) {
  for (const std::string& output : node.outputs) {
    if (const auto found = writers_.find(output); found != writers_.end() && found->second == &node)
      writers_.erase(found);
  }
  node.op.clear();
  set_inputs(node, {});
}

void Editor::remove_if_unread(const std::string& tensor) {
  const auto is_unread = [this](const std::string& name) {
    return name.empty() || (reads_[name].empty() && !escapes(name));
  };
  if (!is_unread(tensor)) return;
  weights_.erase(tensor);
  const auto found = writers_.find(tensor);
  if (found != writers_.end() && std::ranges::all_of(found->second->outputs, is_unread)) remove(*found->second);
}

Editor::Place Editor::add_mul(Place before, const std::string& input, double factor, const std::string& output) {
  const std::string weight = add_weight(output + "_factor", Tensor::scalar(factor, DType::kF32));
  const auto place =
      nodes_.insert(before, {"Mul", {input, weight}, {output}, {}, context_.names.fresh(output + "/mul")});
  link(place);
  added_.insert(&*place);
  TensorRange product = range(input);
  product.largest *= std::abs(factor);
  context_.ranges[output] = product;
  return place;
}

void Editor::scale_input(Node& node, size_t index, double factor) {
  const std::string input = node.inputs[index];
  if (const Tensor* weight = constant(input)) return change_weight(node, index, scaled(*weight, factor));
  set_input(node, index, add_mul(places_.at(&node), input, factor, context_.names.fresh(input + "_scaled"))->id());
}

void Editor::scale_output(Node& node, double factor) {
  const std::string output = node.id();
  node.outputs[0] = context_.names.fresh(output + "_scaled");
  writers_[node.id()] = &node;
  context_.ranges[node.id()] = range(output);
  add_mul(std::next(places_.at(&node)), node.id(), factor, output);
}

void Editor::bypass(Node& node, size_t index) {
  const std::string input = node.inputs[index];
  Node& source = *writers_.at(input);
  writers_.erase(input);
  *std::ranges::find(source.outputs, input) = node.id();
  writers_[node.id()] = &source;
  for (Node* shape : std::vector(reads_[input])) {
    if (shape != &node) set_input(*shape, 0, node.id());
  }
  remove(node);
}

void Editor::forward(Node& node, const std::string& tensor) {
  const std::string output = node.id();  // NOLINT(performance-unnecessary-copy-initialization): the node is edited
  for (Node* reader : std::vector(reads_[output])) {
    std::vector<std::string> inputs = reader->inputs;
    std::ranges::replace(inputs, output, tensor);
    set_inputs(*reader, std::move(inputs));
  }
}

std::vector<Tensor> Editor::evaluate(std::vector<Node> nodes, int64_t opset,
                                     const std::vector<NamedTensor>& inputs) const {
  Model model{{}, {{"", opset}}, 0, {}};
  std::vector<Tensor> values;
  std::unordered_set<std::string> defined;
  for (const auto& [name, tensor] : inputs) {
    model.graph.inputs.push_back({name, tensor.dtype()});
    values.push_back(tensor);
    defined.insert(name);
  }
  for (const Node& node : nodes) {
    for (const std::string& input : node.inputs) {
      if (constant(input) != nullptr && defined.insert(input).second)
        model.graph.weights.push_back({input, *constant(input)});
    }
  }
  for (const std::string& output : nodes.back().outputs) model.graph.outputs.push_back({output, DType::kF32});
  model.graph.nodes = std::move(nodes);
  return Runner(std::move(model), context_.devices, context_.devices.cpu()).run(values);
}

Tensor scaled(const Tensor& tensor, double factor) {
  Tensor result(DType::kF32, tensor.shape());
  std::ranges::transform(tensor.elements<float>(), result.elements<float>().begin(),
                         [factor](float value) { return static_cast<float>(value * factor); });
  return result;
}

bool is_matmul_or_conv(const Node& node) { return node.is_any({"Conv", "ConvTranspose", "MatMul", "Gemm"}); }

bool carries_scale(const Node& node, size_t input) {
  if (node.is("Where")) return input > 0;
  if (node.is_any({"Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat"})) return true;
  return input == 0 && node.is_any({"Abs",
                                    "Neg",
                                    "Relu",
                                    "LeakyRelu",
                                    "PRelu",
                                    "Identity",
                                    "Reshape",
                                    "Transpose",
                                    "Squeeze",
                                    "Unsqueeze",
                                    "Flatten",
                                    "Slice",
                                    "Split",
                                    "Gather",
                                    "Expand",
                                    "Tile",
                                    "Trilu",
                                    "DepthToSpace",
                                    "SpaceToDepth",
                                    "MaxPool",
                                    "AveragePool",
                                    "GlobalMaxPool",
                                    "GlobalAveragePool",
                                    "ReduceMax",
                                    "ReduceMin",
                                    "ReduceMean",
                                    "ReduceSum"});
}

}  // namespace halfwise
