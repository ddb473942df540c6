#include "search/weak_typing.h"

#include <fmt/format.h>

#include "base/files.h"
#include "base/text.h"
#include "base/text_template.h"
#include "graph/onnx_file.h"
#include "scripts/weak_typing_builder.h"
#include "scripts/weak_typing_trtexec.h"

namespace halfwise {
namespace {

struct Layer {
  std::string name;
  std::string precision;
  size_t outputs = 0;  // 0 if any is not a float, whose type is not to be set
};

/// The layers that the builder must not make FP16. A product with an FP32 result has no spelling here, and so is FP32.
std::vector<Layer> constrained_layers(const Retyper& retyper, const Plan& plan) {
  std::vector<Layer> layers;
  for_each_node(retyper.model().graph, [&](const Node& node) {
    const auto is_float = [&](const std::string& tensor) {
      return !tensor.empty() && retyper.types().at(tensor) == DType::kF32;
    };
    const auto planned = plan.find(node.id());
    const bool narrow = planned != plan.end() && planned->second == Width::kHalf;
    const bool on_floats = is_float(node.id()) || retyper.narrowings().contains(node.id());
    if (!on_floats || !node.subgraphs().empty() || (narrow && retyper.half_of(node) == DType::kF16)) return;
    layers.push_back(
        {node.name, narrow ? "bf16" : "fp32", std::ranges::all_of(node.outputs, is_float) ? node.outputs.size() : 0});
  });
  return layers;
}

bool uses(const Retyper& retyper, const Plan& plan, DType half) {
  return std::ranges::any_of(plan, [&](const auto& entry) {
    return !splits_for_tf32(entry.second) && retyper.narrowings().at(entry.first).half == half;
  });
}

std::string script_text(const WeakFiles& files, const std::vector<Layer>& layers, std::vector<std::string> flags) {
  std::vector<std::string> precisions;
  std::vector<std::string> outputs;
  for (const auto& [name, precision, count] : layers) {
    precisions.push_back(fmt::format("{}:{}", name, precision));
    if (count > 0) outputs.push_back(fmt::format("{}:{}", name, fmt::join(std::vector(count, precision), "+")));
  }
  if (!precisions.empty())
    flags.insert(flags.end(),
                 {"--precisionConstraints=obey", fmt::format("--layerPrecisions={}", fmt::join(precisions, ","))});
  if (!outputs.empty()) flags.push_back(fmt::format("--layerOutputTypes={}", fmt::join(outputs, ",")));
  for (std::string& flag : flags) flag = shell_word(flag);
  return fill_template(scripts::weak_typing_trtexec, {{"@MODEL@", shell_word(files.model.filename().string())},
                                                      {"@FLAGS@", fmt::to_string(fmt::join(flags, " \\\n  "))}});
}

std::string snippet_text(const std::vector<Layer>& layers, const std::vector<std::string>& builder_flags,
                         bool no_tf32) {
  std::string precisions;
  for (const Layer& layer : layers)
    precisions += fmt::format("    \"{}\": trt.{},\n", layer.name, layer.precision == "fp32" ? "float32" : "bfloat16");
  std::string flags;
  for (const std::string& flag : builder_flags) flags += fmt::format("    config.set_flag(trt.BuilderFlag.{})\n", flag);
  if (no_tf32) flags += "    config.clear_flag(trt.BuilderFlag.TF32)\n";
  return fill_template(scripts::weak_typing_builder,
                       {{"    # @PRECISIONS@\n", precisions}, {"    # @FLAGS@\n", flags}});
}

}  // namespace

WeakFiles::WeakFiles(const std::filesystem::path& output)
    : model(std::filesystem::path(output).replace_extension(".fp32.onnx")),
      script(std::filesystem::path(output).replace_extension(".trtexec.sh")),
      snippet(std::filesystem::path(output).replace_extension(".builder.py")) {}

Model with_layer_names(Model model) {
  NameSource names(model.graph);
  std::unordered_set<std::string> seen;
  const std::function<Graph(Graph)> rename = [&](Graph graph) {
    for (Node& node : graph.nodes) {
      rewrite_subgraphs(node, rename);
      std::string name = node.name.empty() ? node.op + "_" + node.id() : node.name;
      std::ranges::replace_if(
          name,
          [](unsigned char letter) {
            return letter <= ' ' || letter > '~' ||
                   std::string_view(",*'\"\\").find(static_cast<char>(letter)) != std::string_view::npos;
          },
          '_');
      if (name != node.name || !seen.insert(name).second) node.name = names.fresh(name);
    }
    return graph;
  };
  model.graph = rename(model.graph);
  return model;
}

void write_weak_files(const WeakFiles& files, Retyper& retyper, const Plan& plan, const Coverage& coverage,
                      bool no_tf32) {
  // Split factors have no spelling here. Those nodes are FP32, and need all of its digits.
  no_tf32 = no_tf32 || std::ranges::any_of(plan, [](const auto& entry) {
              return splits(entry.second, 0) || splits(entry.second, 1) || splits_for_tf32(entry.second);
            });
  const std::vector<Layer> layers = count_narrow(plan) == 0 ? std::vector<Layer>() : constrained_layers(retyper, plan);
  std::vector<std::string> flags = trtexec_flags(coverage.inputs, no_tf32);
  std::vector<std::string> builder_flags;
  for (const DType half : {DType::kBF16, DType::kF16}) {
    if (!uses(retyper, plan, half)) continue;
    flags.insert(flags.begin(), half == DType::kF16 ? "--fp16" : "--bf16");
    builder_flags.emplace_back(format_of(half).name);
  }
  builder_flags.emplace_back("OBEY_PRECISION_CONSTRAINTS");
  save_model(retyper.with_weights_of(plan), files.model);
  write_file(files.script, script_text(files, layers, flags));
  write_file(files.snippet, snippet_text(layers, builder_flags, no_tf32));
}

}  // namespace halfwise
