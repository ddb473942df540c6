#include "search/weak_typing.h"

#include <fmt/format.h>

#include "base/files.h"
#include "base/lists.h"
#include "base/text.h"
#include "base/text_template.h"
#include "graph/onnx_file.h"
#include "scripts/weak_typing_builder.h"
#include "scripts/weak_typing_trtexec.h"

namespace halfwise {
namespace {

/// So that the builder does not narrow what an FP32 node writes.
std::string output_types_flag(const Retyper& retyper, const std::map<std::string, DType>& half) {
  std::vector<std::string> entries;
  for_each_node(retyper.model().graph, [&](const Node& node) {
    const auto is_float = [&](const std::string& tensor) {
      return !tensor.empty() && retyper.types().at(tensor) == DType::kF32;
    };
    if (!half.contains(node.name) && node.subgraphs().empty() && std::ranges::all_of(node.outputs, is_float))
      entries.push_back(
          fmt::format("{}:{}", node.name, fmt::join(std::vector<std::string_view>(node.outputs.size(), "fp32"), "+")));
  });
  return entries.empty() || half.empty() ? "" : fmt::format("--layerOutputTypes={}", fmt::join(entries, ","));
}

std::string script_text(const WeakFiles& files, std::vector<std::string> flags) {
  std::erase(flags, "");
  for (std::string& flag : flags) flag = shell_word(flag);
  return fill_template(scripts::weak_typing_trtexec, {{"@MODEL@", shell_word(files.model.filename().string())},
                                                      {"@FLAGS@", fmt::to_string(fmt::join(flags, " \\\n  "))}});
}

std::string snippet_text(const std::map<std::string, DType>& half, bool no_tf32) {
  std::string precisions;
  std::vector<std::string_view> builder_flags;
  for (const auto& [name, type] : half) {
    precisions += fmt::format("    \"{}\": trt.{},\n", name, name_of(type));
    append_new(builder_flags, format_of(type).name);
  }
  builder_flags.emplace_back("OBEY_PRECISION_CONSTRAINTS");
  std::string flags;
  for (const std::string_view flag : builder_flags)
    flags += fmt::format("    config.set_flag(trt.BuilderFlag.{})\n", flag);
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
      const std::string name = layer_name(node.name.empty() ? node.op + "_" + node.id() : node.name);
      if (name != node.name || !seen.insert(name).second) node.name = names.fresh(name);
    }
    return graph;
  };
  model.graph = rename(model.graph);
  return model;
}

void write_weak_files(const WeakFiles& files, Retyper& retyper, const Plan& plan, const Adaptation& adaptation,
                      const std::vector<InputSummary>& inputs, bool no_tf32) {
  // Split factors have no spelling here. Those nodes are FP32, and need all of its digits.
  no_tf32 = no_tf32 || std::ranges::any_of(plan, [](const auto& entry) {
              return splits(entry.second, 0) || splits(entry.second, 1) || splits_for_tf32(entry.second);
            });
  const std::map<std::string, DType> half = half_layers(retyper.apply(plan));
  std::vector<std::string> flags = precision_flags(half);
  flags.push_back(output_types_flag(retyper, half));
  std::ranges::copy(trtexec_flags(inputs, no_tf32), std::back_inserter(flags));
  save_model(adaptation.completed(retyper.with_weights_of(plan)), files.model);
  write_file(files.script, script_text(files, flags));
  write_file(files.snippet, snippet_text(half, no_tf32));
}

}  // namespace halfwise
