#include "executors/trtexec_flags.h"

#include <fmt/format.h>

#include <array>
#include <set>

#include "base/lists.h"
#include "graph/index.h"
#include "ops/types.h"

namespace halfwise {
namespace {

/// The tensors whose values decide a shape.
std::set<std::string> shape_tensors(const Graph& graph) {
  static const std::map<std::string, size_t> kFirstOperands = {
      {"ConstantOfShape", 0}, {"Expand", 1}, {"Pad", 1},   {"Range", 0}, {"Reshape", 1},
      {"Resize", 2},          {"Slice", 1},  {"Split", 1}, {"Tile", 1},  {"TopK", 1}};
  const GraphIndex index(graph);
  std::set<std::string> tensors;
  for (auto next = index.nodes().rbegin(); next != index.nodes().rend(); ++next) {
    const Node& node = **next;
    size_t first = kFirstOperands.contains(node.op) ? kFirstOperands.at(node.op) : node.inputs.size();
    if (tensors.contains(node.id()) && !node.is_any({"Shape", "Size", "NonZero"})) first = 0;
    for (; first < node.inputs.size(); ++first) tensors.insert(node.inputs[first]);
  }
  return tensors;
}

}  // namespace

std::vector<InputSummary> trtexec_inputs(const Model& model, const std::vector<Port>& ports,
                                         const std::vector<Sample>& samples) {
  constexpr int64_t kMostValues = 8;  // the rank of the shape that they are written as
  const std::set<std::string> deciding = shape_tensors(model.graph);
  std::vector<InputSummary> inputs = summarize_inputs(ports, samples);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = ports[index];
    if (!deciding.contains(port.name) || (port.dtype != DType::kI64 && port.dtype != DType::kI32) ||
        inputs[index].dynamic || samples[0].inputs[index].size() > kMostValues)
      continue;
    inputs[index].dynamic = true;
    inputs[index].shapes.clear();
    for (const Sample& sample : samples) append_new(inputs[index].shapes, sample.inputs[index].to_ints());
  }
  return inputs;
}

std::string layer_name(std::string name) {
  std::ranges::replace_if(
      name,
      [](unsigned char letter) {
        return letter <= ' ' || letter > '~' ||
               std::string_view(",*'\"\\").find(static_cast<char>(letter)) != std::string_view::npos;
      },
      '_');
  return name;
}

std::map<std::string, DType> half_layers(const Model& typed) {
  const Types types = infer_types(typed);
  std::map<std::string, DType> layers;
  for_each_node(typed.graph, [&](const Node& node) {
    if (is_half(types.at(node.id())) && !node.is("Cast") && node.subgraphs().empty() && !node.name.empty() &&
        layer_name(node.name) == node.name)
      layers[node.name] = types.at(node.id());
  });
  return layers;
}

std::vector<std::string> precision_flags(const std::map<std::string, DType>& half) {
  std::vector<std::string> flags;
  std::string list = "--layerPrecisions=*:fp32";
  for (const auto& [name, type] : half) {
    const std::string_view spelled = type == DType::kF16 ? "fp16" : "bf16";
    append_new(flags, fmt::format("--{}", spelled));
    list += fmt::format(",{}:{}", name, spelled);
  }
  if (!half.empty()) flags.insert(flags.end(), {"--precisionConstraints=obey", list});
  return flags;
}

std::string trtexec_name(const std::string& name) {
  return name.find(':') == std::string::npos ? name : "'" + name + "'";
}

std::vector<std::string> trtexec_flags(const std::vector<InputSummary>& inputs, bool no_tf32) {
  std::vector<std::string> flags;
  if (no_tf32) flags.emplace_back("--noTF32");
  std::array<std::vector<std::string>, 3> lists;  // least, first and greatest
  for (const InputSummary& input : inputs) {
    if (!input.dynamic || input.shapes[0].empty()) continue;
    const auto [least, most] = input.shape_bounds();
    const std::array shapes = {least, input.shapes[0], most};
    const std::string name = trtexec_name(input.name);
    for (size_t index = 0; index < 3; ++index)
      lists[index].push_back(fmt::format("{}:{}", name, fmt::join(shapes[index], "x")));
  }
  constexpr std::array kNames = {"minShapes", "optShapes", "maxShapes"};
  for (size_t index = 0; index < 3 && lists[0] != lists[2]; ++index)
    flags.push_back(fmt::format("--{}={}", kNames[index], fmt::join(lists[index], ",")));
  if (lists[0] == lists[2] && !lists[0].empty()) flags.push_back(fmt::format("--shapes={}", fmt::join(lists[0], ",")));
  return flags;
}

}  // namespace halfwise
