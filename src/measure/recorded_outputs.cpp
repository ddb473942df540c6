#include "measure/recorded_outputs.h"

#include <cmath>
#include <set>

namespace halfwise {

Outputs outputs_in(const Recording& recording, const Session& session, const std::string& source) {
  const std::vector<Port>& ports = session.fp32_model().graph.outputs;
  Outputs outputs(recording.size(), std::vector<Tensor>(ports.size()));
  for (size_t sample = 0; sample < recording.size(); ++sample) {
    bool any = false;
    for (size_t index = 0; index < ports.size(); ++index) {
      auto found = recording[sample].find(ports[index].name);
      if (found == recording[sample].end() && ports.size() == 1) found = recording[sample].find("arr_0");
      if (found == recording[sample].end()) continue;
      const Tensor& wanted = session.reference()[sample][index];
      outputs[sample][index] =
          found->second.size() == wanted.size() ? found->second.reshaped(wanted.shape()) : found->second;
      any = true;
    }
    if (!any) {
      throw NotChecked(fmt::format("'{}' has none of the model's outputs, such as '{}'", source, ports[0].name),
                       "save each array under its output's name");
    }
  }
  return outputs;
}

std::optional<NotChecked> passed_over_in(const Recording& recording, const Session& session, const Model& deployed,
                                         const std::string& source) {
  const std::vector<Port>& ports = session.fp32_model().graph.outputs;
  std::set<std::string> known;
  for (const Graph* graph : {&session.fp32_model().graph, &deployed.graph}) {
    for (const Port& input : graph->inputs) known.insert(input.name);
    for (const Port& output : graph->outputs) known.insert(output.name);
    for_each_node(*graph, [&](const Node& node) { known.insert(node.outputs.begin(), node.outputs.end()); });
  }
  for (const std::map<std::string, Tensor>& arrays : recording) {
    const bool is_unnamed = ports.size() == 1 && !arrays.contains(ports[0].name);
    std::vector<std::string> missing;
    for (const Port& port : ports) {
      if (!arrays.contains(is_unnamed ? "arr_0" : port.name)) missing.push_back(port.name);
    }
    std::vector<NamedTensor> strays;
    for (const auto& [name, tensor] : arrays) {
      if (!known.contains(name) && !(is_unnamed && name == "arr_0")) strays.push_back({name, tensor});
    }
    if (std::optional<NotChecked> gap = passed_over(strays, missing, source)) return gap;
  }
  return std::nullopt;
}

std::vector<double> scaled_errors(const Outputs& outputs, const Outputs& known, const Session& session) {
  std::vector<double> errors;
  for (size_t sample = 0; sample < outputs.size(); ++sample) {
    for (size_t index = 0; index < outputs[sample].size(); ++index) {
      if (known[sample][index].dtype() == DType::kUndefined) continue;
      const std::vector<double> wanted = session.reference()[sample][index].to_doubles();
      std::vector<double> got = outputs[sample][index].to_doubles();
      if (got.size() != wanted.size()) got.assign(wanted.size(), NAN);
      double squares = 0;
      for (const double value : wanted) squares += std::isfinite(value) ? value * value : 0;
      const double scale = squares > 0 ? std::sqrt(squares / static_cast<double>(wanted.size())) : 1;
      for (size_t at = 0; at < got.size(); ++at) {
        const double error = got[at] == wanted[at] ? 0 : (got[at] - wanted[at]) / scale;
        errors.push_back(std::isfinite(error) ? error : NAN);
      }
    }
  }
  return errors;
}

}  // namespace halfwise
