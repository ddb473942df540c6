#include "rewrite/overrides.h"

#include "base/error.h"
#include "base/text.h"

namespace halfwise {
namespace {

bool selects(const std::string& pattern, const Node& node) {
  const auto names = [&](const std::string& part) { return matches(part, node.name) || matches(part, node.id()); };
  return pattern == node.op || names(pattern) ||
         (pattern.starts_with(node.op + ":") && names(pattern.substr(node.op.size() + 1)));
}

bool any_selects(const std::vector<std::string>& patterns, const Node& node) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return selects(pattern, node); });
}

}  // namespace

bool Overrides::keeps(const Node& node) const { return any_selects(keep_fp32, node); }

std::set<std::string> Overrides::named_in(const Graph& graph) const {
  std::set<std::string> ids;
  for_each_node(graph, [&](const Node& node) {
    if (keeps(node) || any_selects(force_low, node)) ids.insert(node.id());
  });
  return ids;
}

std::set<std::string> Overrides::forced_in(const Retyper& retyper) const {
  const Graph& graph = retyper.model().graph;
  for (const auto& [flag, patterns] : {std::pair("--keep-fp32", &keep_fp32), {"--force-low", &force_low}}) {
    for (const std::string& pattern : *patterns) {
      bool found = false;
      for_each_node(graph, [&](const Node& node) { found = found || selects(pattern, node); });
      if (found) continue;
      throw InputError(
          "{} '{}' matches no node; give an operator, a name with * for any text, or both as in 'Softmax:/decoder/*'",
          flag, pattern);
    }
  }
  std::set<std::string> forced;
  for (const std::string& pattern : force_low) {
    const Node* passed_over = nullptr;
    bool obeyed = false;
    for_each_node(graph, [&](const Node& node) {
      if (!selects(pattern, node)) return;
      if (keeps(node))
        throw InputError("both --keep-fp32 and --force-low match {}; narrow one of the patterns", node.label());
      if (retyper.narrowings().contains(node.id())) {
        forced.insert(node.id());
        obeyed = true;
        return;
      }
      passed_over = &node;
      if (retyper.types().at(node.id()) == DType::kF32 && !reads_any_type(node) && node.subgraphs().empty()) {
        throw InputError(
            "--force-low '{}' matches {}, which has no 16-bit form at opset {} on this target; narrow the pattern, or "
            "raise --opset",
            pattern, node.label(), retyper.model().opset());
      }
    });
    if (!obeyed)
      throw InputError(
          "--force-low '{}' matches only nodes that do no arithmetic on floats, such as {}; check the pattern", pattern,
          passed_over->label());
  }
  return forced;
}

}  // namespace halfwise
