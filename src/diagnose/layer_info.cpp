#include "diagnose/layer_info.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/files.h"
#include "base/text.h"

namespace halfwise {
namespace {

struct EngineLayer {
  std::string name;
  std::vector<std::string> nodes;
  std::set<std::string> types;  // of its tensors that hold floats, quantized or not; none if the layer is opaque
  bool sums_in_fp16 = false;
};

bool mentions(std::string text, std::initializer_list<std::string_view> words) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string::npos; });
}

std::string type_in(const std::string& format) {
  if (mentions(format, {"bf16", "bfloat16"})) return "bfloat16";
  if (mentions(format, {"fp16", "half"})) return "float16";
  if (mentions(format, {"fp8"})) return std::string(name_of(DType::kF8E4M3));
  if (mentions(format, {"int8"})) return "int8";
  return mentions(format, {"fp32", "float"}) ? "float32" : "";
}

/// From "[ONNX Layer: a][ONNX Layer: b]" in the metadata, or else from a name such as "a + PWN(b, c)".
std::vector<std::string> nodes_in(const std::string& name, const std::string& metadata) {
  constexpr std::string_view kTag = "[ONNX Layer: ";
  std::vector<std::string> nodes = {name};
  for (size_t at = metadata.find(kTag); at != std::string::npos;) {
    const size_t next = metadata.find(kTag, at + 1);
    const std::string entry = metadata.substr(at + kTag.size(), next - at - kTag.size());
    nodes.push_back(entry.substr(0, entry.rfind(']')));
    at = next;
  }
  std::string rest = name;
  for (const std::string_view joint : {" + ", " || ", ", ", "PWN(", ")"}) {
    for (size_t at = 0; (at = rest.find(joint, at)) != std::string::npos;) rest.replace(at, joint.size(), "\n");
  }
  std::ranges::move(split(rest, '\n'), std::back_inserter(nodes));
  return nodes;
}

EngineLayer layer_from(const nlohmann::json& json) {
  if (json.is_string()) return {json, nodes_in(json, ""), {}};
  const std::string name = json.at("Name");
  const std::string kind = json.value("LayerType", "");
  if (name.starts_with("Reformatting CopyNode")) return {name, {}, {}};
  EngineLayer layer{name, nodes_in(name, json.value("Metadata", "")), {}};
  // A tactic's name has the types of its operands, its products and its sums, or an h where an s would mean FP32 sums.
  layer.sums_in_fp16 =
      mentions(json.value("TacticName", ""), {"f16f16_f16f16_f16", "_h884", "_h1688", "_h16816", "_hgemm"});
  if (mentions(kind, {"myelin", "kgen", "fusion", "plugin"}) || mentions(name, {"foreignnode", "_myl"})) return layer;
  for (const char* side : {"Inputs", "Outputs"}) {
    for (const nlohmann::json& tensor : json.value(side, nlohmann::json::array()))
      layer.types.insert(type_in(tensor.value("Datatype", tensor.value("Format/Datatype", ""))));
  }
  layer.types.erase("");
  if (layer.types == std::set<std::string>{"float32"} && mentions(json.value("TacticName", ""), {"tf32"}))
    layer.types = {"tf32"};
  return layer;
}

std::vector<EngineLayer> load_layers(const std::filesystem::path& file) {
  std::vector<EngineLayer> layers;
  try {
    const MappedFile mapped = map_file(file, "the layer information");
    check_json(mapped.text(), file);
    const auto json = nlohmann::json::parse(mapped.text());
    std::ranges::transform(json.at("Layers"), std::back_inserter(layers), layer_from);
  } catch (const nlohmann::json::exception& error) {
    throw InputError(
        "'{}' is not what trtexec's --exportLayerInfo writes; export it with --profilingVerbosity=detailed. The fault: "
        "{}",
        file.string(), error.what());
  }
  return layers;
}

/// The file gives the types of a layer's tensors, and not of its arithmetic. So a layer with several types can only
/// rule one out.
LayerCheck::Status status_in(const EngineLayer& layer, DType asked) {
  if (layer.types.empty()) return LayerCheck::Status::kUnknown;
  if (!layer.types.contains(std::string(name_of(asked)))) return LayerCheck::Status::kDiffers;
  return layer.types.size() == 1 ? LayerCheck::Status::kObeyed : LayerCheck::Status::kUnknown;
}

}  // namespace

std::vector<LayerCheck> check_layers(const Model& model, const Types& types, const std::filesystem::path& file,
                                     const std::map<std::string, DType>& planned) {
  const std::vector<EngineLayer> layers = load_layers(file);
  std::multimap<std::string, const EngineLayer*> by_node;
  for (const EngineLayer& layer : layers) {
    for (const std::string& node : layer.nodes) by_node.emplace(node, &layer);
  }
  std::vector<LayerCheck> checks;
  for_each_node(model.graph, [&](const Node& node) {
    if (node.is("Cast") || widened(types.at(node.id())) != DType::kF32) return;
    LayerCheck check{node.name.empty() ? node.id() : node.name, node.op, types.at(node.id())};
    for (const std::string& key : {node.id(), check.node})
      check.asked = planned.contains(key) ? planned.at(key) : check.asked;
    // A node may be spread over several layers, of which the worst counts.
    for (const std::string& key : {check.node, "node_of_" + node.id()}) {
      for (auto [entry, end] = by_node.equal_range(key); entry != end && check.status != LayerCheck::Status::kDiffers;
           ++entry) {
        const EngineLayer& layer = *entry->second;
        check.sums_in_fp16 = check.sums_in_fp16 ||
                             (layer.sums_in_fp16 && node.is_any({"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}));
        const LayerCheck::Status status = status_in(layer, check.asked);
        if (!check.layer.empty() && status == LayerCheck::Status::kObeyed) continue;
        check.status = status;
        check.layer = layer.name;
        check.ran = status == LayerCheck::Status::kUnknown ? "" : fmt::to_string(fmt::join(layer.types, " and "));
      }
    }
    checks.push_back(std::move(check));
  });
  return checks;
}

}  // namespace halfwise
