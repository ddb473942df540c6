#include "search/weak_typing.h"

#include <fmt/format.h>

#include "base/files.h"
#include "base/text.h"
#include "graph/onnx_file.h"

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
  return std::ranges::any_of(plan,
                             [&](const auto& entry) { return retyper.narrowings().at(entry.first).half == half; });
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
  flags.emplace_back("\"$@\"");
  return fmt::format(
      "#!/bin/sh\n# Builds halfwise's plan without strong typing. Per-layer flags need TensorRT 8.4 to 10.\n"
      "# It follows trtexec's documented flags, and halfwise has not run it. Arguments are passed on.\n"
      "exec trtexec --onnx=\"$(dirname \"$0\")\"/{} \\\n  {}\n",
      shell_word(files.model.filename().string()), fmt::join(flags, " \\\n  "));
}

std::string snippet_text(const std::vector<Layer>& layers, const std::vector<std::string>& builder_flags,
                         bool no_tf32) {
  std::string text =
      "\"\"\"halfwise's plan for TensorRT's builder without strong typing. halfwise has not run this on TensorRT.\n\n"
      "Parse the FP32 model beside this file, then call apply_plan(network, config).\n\"\"\"\n\n"
      "import tensorrt as trt\n\nPRECISIONS = {\n";
  for (const Layer& layer : layers)
    text += fmt::format("    \"{}\": trt.{},\n", layer.name, layer.precision == "fp32" ? "float32" : "bfloat16");
  text += "}\n\n\ndef apply_plan(network, config):\n";
  for (const std::string& flag : builder_flags) text += fmt::format("    config.set_flag(trt.BuilderFlag.{})\n", flag);
  if (no_tf32) text += "    config.clear_flag(trt.BuilderFlag.TF32)\n";
  return text + R"(    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.name not in PRECISIONS:
            continue
        layer.precision = PRECISIONS[layer.name]
        for output in range(layer.num_outputs):
            if layer.get_output(output).dtype == trt.float32:
                layer.set_output_type(output, PRECISIONS[layer.name])
)";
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
  const std::vector<Layer> layers = plan.empty() ? std::vector<Layer>() : constrained_layers(retyper, plan);
  std::vector<std::string> flags = trtexec_flags(coverage, no_tf32);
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
