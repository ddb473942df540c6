#include "graph/index.h"

#include <algorithm>

#include "onnx.pb.h"

namespace halfwise {

GraphIndex::GraphIndex(const Graph& graph) { add(graph); }

void GraphIndex::add(const Graph& graph) {
  for (const Weight& weight : graph.weights) weights_[weight.name] = &weight;
  for (const Node& node : graph.nodes) {
    for (const Graph* nested : node.subgraphs()) add(*nested);
    for (size_t index = 0; index < node.inputs.size(); ++index) reads_[node.inputs[index]].push_back({&node, index});
    for (const std::string& output : node.outputs) writers_[output] = nodes_.size();
    nodes_.push_back(&node);
  }
  reads_.erase("");
  writers_.erase("");
}

const Node* GraphIndex::writer(const std::string& tensor) const {
  const auto found = writers_.find(tensor);
  return found == writers_.end() ? nullptr : nodes_[found->second];
}

const Weight* GraphIndex::weight(const std::string& tensor) const {
  const auto found = weights_.find(tensor);
  return found == weights_.end() ? nullptr : found->second;
}

const std::vector<GraphIndex::Read>& GraphIndex::reads(const std::string& tensor) const {
  static const std::vector<Read> kNone;
  const auto found = reads_.find(tensor);
  return found == reads_.end() ? kNone : found->second;
}

size_t GraphIndex::position(const std::string& tensor) const {
  if (const auto found = writers_.find(tensor); found != writers_.end()) return found->second;
  return reads(tensor).empty() ? 0 : position(reads(tensor)[0].node->id());
}

std::vector<const Node*> GraphIndex::path_from(const std::string& tensor,
                                               const std::function<bool(const Read&)>& wanted, const NodeTest& passable,
                                               int depth) const {
  std::vector<std::pair<std::string, std::vector<const Node*>>> queue = {{tensor, {}}};
  std::unordered_set<const Node*> passed;
  for (size_t next = 0; next < queue.size(); ++next) {  // NOLINT(modernize-loop-convert): the loop appends
    for (const Read& read : reads(queue[next].first)) {
      std::vector<const Node*> path = queue[next].second;
      path.push_back(read.node);
      if (wanted(read)) return path;
      if (std::ssize(path) == depth || !passable(*read.node) || !passed.insert(read.node).second) continue;
      for (const std::string& output : read.node->outputs) queue.emplace_back(output, path);
    }
  }
  return {};
}

std::vector<std::string> GraphIndex::sources(const std::string& tensor, const NodeTest& passable, int depth) const {
  std::vector<std::string> found = {tensor};
  std::unordered_set<std::string> seen = {tensor, ""};
  for (size_t next = 0; depth > 0 && next < found.size(); --depth) {
    for (const size_t end = found.size(); next < end; ++next) {
      const Node* node = writer(found[next]);
      if (node == nullptr || !passable(*node)) continue;
      std::ranges::copy_if(node->inputs, std::back_inserter(found),
                           [&](const std::string& input) { return seen.insert(input).second; });
    }
  }
  return found;
}

Graph with_outputs(Graph graph, const std::vector<Port>& tensors) {
  for (const Port& tensor : tensors) {
    if (std::ranges::count(graph.outputs, tensor.name, &Port::name) == 0) graph.outputs.push_back(tensor);
  }
  return graph;
}

std::string source_module(const Node& node) {
  // PyTorch's dynamo exporter lists the scopes, as "['', 'encoder', 'encoder.norm', 'pow_1']".
  onnx::NodeProto extras;
  extras.ParseFromString(node.extras);
  for (const auto& entry : extras.metadata_props()) {
    const size_t end = entry.value().rfind("', '");
    if (entry.key() != "pkg.torch.onnx.name_scopes" || end == std::string::npos || end == 0) continue;
    const size_t begin = entry.value().rfind('\'', end - 1) + 1;
    return entry.value().substr(begin, end - begin);
  }
  // Its older exporter, and tf2onnx, make the name a path. tf2onnx joins the names of merged nodes with ';'.
  std::string path = node.name.substr(0, node.name.find(';'));
  const size_t last = path.rfind('/');
  if (last == std::string::npos || last == 0) return "";
  path.resize(last);
  if (path.starts_with('/')) path.erase(0, 1);
  std::ranges::replace(path, '/', '.');
  return path;
}

}  // namespace halfwise
