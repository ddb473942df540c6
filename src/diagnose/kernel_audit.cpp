#include "diagnose/kernel_audit.h"

#include <cmath>

#include "base/lists.h"
#include "graph/index.h"
#include "rewrite/expose_tensors.h"

namespace halfwise {
namespace {

/// In the result, `tensors` are further inputs, and what the nodes of `ids` make of those are the only outputs.
Model fed_with(Model model, const std::vector<Port>& tensors, const std::set<std::string>& ids) {
  NameSource names(model.graph);
  std::map<std::string, std::string> renamed;
  for (const Port& tensor : tensors) {
    model.graph.inputs.push_back({tensor.name, tensor.dtype});
    renamed[tensor.name] = names.fresh(tensor.name);
  }
  for (Node& node : model.graph.nodes) {
    for (std::string& output : node.outputs) output = renamed.contains(output) ? renamed.at(output) : output;
  }
  model.graph.outputs.clear();
  for (const std::string& id : ids) model.graph.outputs.push_back({renamed.at(id)});
  remove_unused(model.graph);
  return model;
}

/// Whether `seen` is further from the emulations than they are from each other, and than a few roundings explain.
bool departs(const Tensor& seen, const Tensor& wide_sums, const Tensor& half_sums) {
  constexpr double kRoundings = 4;
  if (seen.size() != wide_sums.size()) return true;
  const std::vector<double> got = seen.to_doubles();
  const std::vector<double> wide = wide_sums.to_doubles();
  const std::vector<double> half = half_sums.to_doubles();
  const double step = seen.dtype() == DType::kBF16 ? 0x1p-8 : 0x1p-11;
  double error = 0;
  double allowed = 0;
  for (size_t at = 0; at < got.size(); ++at) {
    if (!std::isfinite(wide[at] - half[at])) continue;
    error += std::pow(got[at] - wide[at], 2);
    allowed += std::pow(half[at] - wide[at], 2) + std::pow(step * wide[at], 2);
  }
  return !(error <= kRoundings * kRoundings * allowed);
}

}  // namespace

KernelAudit audit_kernels(const Session& session, const Model& typed, const std::set<std::string>& ids,
                          const Sample& sample, const Executor& runtime, Numerics numerics) {
  const GraphIndex graph(typed.graph);
  std::vector<std::string> names(ids.begin(), ids.end());
  for (const std::string& id : ids) {
    for (const std::string& input : graph.writer(id)->inputs) {
      if (!input.empty() && graph.writer(input) != nullptr) append_new(names, input);
    }
  }
  Model exposed = typed;
  exposed.graph.outputs.clear();
  exposed = exposing(std::move(exposed), names);
  remove_unused(exposed.graph);
  KernelAudit audit;
  try {
    const std::vector<Tensor> seen = runtime.load(exposed)->run(sample);
    Sample fed = sample;
    fed.inputs.insert(fed.inputs.end(), seen.begin(), seen.end());
    const Model each_alone = fed_with(exposed, exposed.graph.outputs, ids);
    std::array<std::vector<Tensor>, 2> emulated;
    for (const bool half_sums : {false, true}) {
      numerics.half_sums = half_sums;
      emulated[half_sums ? 1 : 0] = session.executor(numerics).load(each_alone)->run(fed);
    }
    for (size_t index = 0; index < ids.size(); ++index)
      (departs(seen[index], emulated[0][index], emulated[1][index]) ? audit.wrong : audit.right).insert(names[index]);
  } catch (const InputError&) {
    return {};  // as when it gives a tensor another shape
  }
  return audit;
}

}  // namespace halfwise
