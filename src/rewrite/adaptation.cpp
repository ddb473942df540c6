#include "rewrite/adaptation.h"

#include <cmath>
#include <set>

#include "base/lists.h"
#include "graph/index.h"
#include "ops/lowering.h"
#include "ops/schema.h"
#include "ops/upgrade.h"

namespace halfwise {
namespace {

StaleType describe(const TypeClash& clash, const Graph& graph) {
  constexpr int kDepth = 16;
  const GraphIndex index(graph);
  if (const Weight* weight = index.weight(clash.tensor)) {
    const auto is_round = [](double value) { return std::fmod(value, 1.0 / 16) == 0; };
    return {clash.tensor, clash.finding,
            is_half(weight->tensor.dtype()) && !std::ranges::all_of(weight->tensor.to_doubles(), is_round)};
  }
  const auto has_no_say = [](const Node& node) { return type_attribute(node).empty() && !node.is("ConstantOfShape"); };
  for (const std::string& tensor : index.sources(clash.tensor, has_no_say, kDepth)) {
    const Node* writer = index.writer(tensor);
    if (writer == nullptr || has_no_say(*writer)) continue;
    const auto* code = writer->find<int64_t>(type_attribute(*writer));
    const DType type =
        code != nullptr ? dtype_from_onnx(*code) : writer->get("value", Tensor::scalar(0, DType::kF32)).dtype();
    if (widened(type) == DType::kF32 && type != clash.wanted)
      return {tensor, fmt::format("{} still makes {}, so {}", writer->label(), name_of(type), clash.finding)};
  }
  return {clash.tensor, clash.finding};
}

void rename_reads(Graph& graph, const std::string& from, const std::string& to) {
  for (Node& node : graph.nodes) {
    std::ranges::replace(node.inputs, from, to);
    rewrite_subgraphs(node, [&](Graph nested) {
      rename_reads(nested, from, to);
      return nested;
    });
  }
}

void rename_inner(Graph& graph, const std::string& from, const std::string& to) {
  rename_reads(graph, from, to);
  for (Node& node : graph.nodes) std::ranges::replace(node.outputs, from, to);
  for (Weight& weight : graph.weights) {
    if (weight.name == from) weight.name = to;
  }
}

/// `spare` is a name that no tensor has.
Graph with_cast(Graph graph, const TypeClash& clash, const std::string& spare) {
  const auto cast = [&](const std::string& from, const std::string& to) {
    return Node{"Cast", {from}, {to}, {{"to", static_cast<int64_t>(clash.wanted)}}, spare + "/cast"};
  };
  for (Node& node : graph.nodes)
    rewrite_subgraphs(node, [&](const Graph& nested) { return with_cast(nested, clash, spare); });
  if (const auto reader = std::ranges::find(graph.nodes, clash.reader, &Node::id); reader != graph.nodes.end()) {
    std::ranges::replace(reader->inputs, clash.tensor, spare);
    graph.nodes.insert(reader, cast(clash.tensor, spare));
  }
  const auto output = std::ranges::find(graph.outputs, clash.tensor, &Port::name);
  if (!clash.reader.empty() || output == graph.outputs.end()) return graph;
  const auto writes = [&](const Node& node) { return std::ranges::count(node.outputs, clash.tensor) > 0; };
  if (std::ranges::any_of(graph.nodes, writes)) {
    rename_inner(graph, clash.tensor, spare);
    graph.nodes.push_back(cast(spare, clash.tensor));
  } else {
    graph.nodes.push_back(cast(clash.tensor, output->name = spare));
  }
  return graph;
}

struct Cut {
  Model front;
  Model ending;
};

/// Nothing if a layer follows one of the nodes, or nothing is computed before them.
std::optional<Cut> cut_before(const Model& whole, const std::set<std::string>& ids) {
  Cut cut{whole, whole};
  Graph& front = cut.front.graph;
  Graph& ending = cut.ending.graph;
  front.nodes.clear();
  ending.nodes.clear();
  const GraphIndex index(whole.graph);
  std::set<std::string> later;
  std::vector<std::string> entering;
  for (const Node& node : whole.graph.nodes) {
    const bool is_later = ids.contains(node.id()) || std::ranges::any_of(node.reads(), [&](const std::string& name) {
                            return !name.empty() && later.contains(name);
                          });
    (is_later ? ending : front).nodes.push_back(node);
    if (!is_later) continue;
    if (!node.subgraphs().empty() ||
        node.is_any({"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}))
      return std::nullopt;
    for (const std::string& input : node.inputs) {
      if (!input.empty() && index.writer(input) != nullptr && !later.contains(input)) append_new(entering, input);
    }
    later.insert(node.outputs.begin(), node.outputs.end());
  }
  if (entering.empty()) return std::nullopt;
  std::erase_if(front.outputs, [&](const Port& output) { return later.contains(output.name); });
  for (const std::string& name : entering) front = with_outputs(std::move(front), {{name}});
  remove_unused(front);
  remove_unused(ending);
  return cut;
}

}  // namespace

Adaptation adapt(Model& model, bool before_nms) {
  Adaptation adaptation;
  std::set<std::string> plugins;
  std::optional<Cut> cut;
  const auto try_cut = [&](const std::string& id) {
    const auto node = std::ranges::find(model.graph.nodes, id, &Node::id);
    if (node == model.graph.nodes.end() || (!is_plugin(*node) && find_schema(*node, model.opset()) != nullptr))
      return false;
    std::set<std::string> more = plugins;
    more.insert(id);
    std::optional<Cut> earlier = cut_before(model, more);
    if (!earlier) return false;
    plugins = std::move(more);
    cut = std::move(earlier);
    adaptation.plugins.push_back(node->label());
    return true;
  };
  for (const Node& node : model.graph.nodes) {
    if (before_nms && is_plugin(node) && node.op.find("NMS") != std::string::npos) try_cut(node.id());
  }
  std::set<std::pair<std::string, std::string>> mended;
  std::optional<Types> types;
  while (!types) {
    try {
      types = infer_types(cut ? cut->front : model);
    } catch (const TypeClash& clash) {
      if (!mended.emplace(clash.reader, clash.tensor).second)
        throw InputError("{}; convert the model again", clash.finding);
      const StaleType stale = describe(clash, model.graph);
      if (std::ranges::count(adaptation.stale_types, stale.tensor, &StaleType::tensor) == 0)
        adaptation.stale_types.push_back(stale);
      model.graph = with_cast(model.graph, clash, NameSource(model.graph).fresh(clash.tensor + "_mended"));
      if (cut) cut = cut_before(model, plugins);
    } catch (const UnknownOperator& unknown) {
      if (try_cut(unknown.node)) continue;
      check_operators(cut ? cut->front : model);
      throw;
    }
  }
  if (!cut) return adaptation;
  for (Port& output : cut->front.graph.outputs) output.dtype = types->at(output.name);
  model = std::move(cut->front);
  adaptation.ending = std::move(cut->ending);
  return adaptation;
}

Model Adaptation::completed(Model front) const {
  if (!ending) return front;
  Graph rest = upgrade(*ending, front.opset(), {}).graph;
  // The front may have a weight of the same name in another type, or a new tensor by any name.
  NameSource names(front.graph);
  std::vector<std::string> own;
  for (const Weight& weight : rest.weights) own.push_back(weight.name);
  for (const Node& node : rest.nodes) own.insert(own.end(), node.outputs.begin(), node.outputs.end());
  for (const std::string& name : own) {
    if (!name.empty() && std::ranges::count(rest.outputs, name, &Port::name) == 0)
      rename_inner(rest, name, names.fresh(name));
  }
  const GraphIndex index(front.graph);
  std::erase_if(rest.weights, [&](const Weight& weight) { return index.weight(weight.name) != nullptr; });
  Graph& graph = front.graph;
  graph.weights.insert(graph.weights.end(), rest.weights.begin(), rest.weights.end());
  graph.nodes.insert(graph.nodes.end(), rest.nodes.begin(), rest.nodes.end());
  graph.outputs = rest.outputs;
  return front;
}

}  // namespace halfwise
