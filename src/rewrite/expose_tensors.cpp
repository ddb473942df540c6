#include "rewrite/expose_tensors.h"

#include "base/error.h"
#include "base/text.h"
#include "graph/index.h"
#include "ops/types.h"

namespace halfwise {

Model exposing(Model model, const std::vector<std::string>& tensors) {
  const Types types = infer_types(model);
  std::vector<Port> ports;
  ports.reserve(tensors.size());
  for (const std::string& tensor : tensors) ports.push_back({tensor, types.at(tensor)});
  model.graph = with_outputs(std::move(model.graph), ports);
  return model;
}

std::vector<std::string> tensors_matching(const Graph& graph, const std::vector<std::string>& patterns) {
  std::vector<std::string> found;
  for (const std::string& pattern : patterns) {
    const size_t before = found.size();
    for (const Node& node : graph.nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(found),
                           [&](const std::string& name) { return matches(pattern, name); });
    }
    if (found.size() > before) continue;
    throw InputError(
        "no node of the main graph writes a tensor that matches '{}'; use the name of a node's output, "
        "with * for any text",
        pattern);
  }
  return found;
}

}  // namespace halfwise
