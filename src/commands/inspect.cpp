#include "commands/inspect.h"

#include <cmath>

#include "commands/overwrite_guard.h"
#include "diagnose/evidence.h"
#include "graph/onnx_file.h"
#include "rewrite/expose_tensors.h"
#include "rewrite/widen.h"
#include "search/plan_file.h"

namespace halfwise {
namespace {

Inspection::Watched watch(const Options& options, const Format& format) {
  const std::string& tensor = options.tensor;
  const Session session =
      for_precision(open_session(load_file(options.model, options), options), main_precision(options));
  const Graph& graph = session.model().graph;
  const bool is_source =
      std::ranges::count(graph.inputs, tensor, &Port::name) + std::ranges::count(graph.weights, tensor, &Weight::name) >
      0;
  const std::vector<std::string> names = is_source ? std::vector{tensor} : tensors_matching(graph, {tensor});
  if (names.size() > 1)
    throw InputError("'{}' matches {} tensors, such as '{}'; name one", tensor, names.size(), names[0]);

  // Read through a node of its own, even an input or a weight is rounded as the model's nodes would see it.
  Model model = session.model();
  const std::string copy = NameSource(graph).fresh("watched");
  const DType dtype = infer_types(model).at(names[0]);
  model.graph.nodes.push_back({"Identity", names, {copy}});
  model.graph.outputs = {{copy, dtype}};
  const bool as_typed = has_half_types(model) && options.precision.empty();
  const PlainPrecision plain = plain_precision(options);
  Runner exact(widen(model), session.devices(), session.devices().cpu());
  Runner narrow(as_typed ? model : in_precision(session, model, exact.model(), plain), session.devices(),
                session.devices().chosen(), numerics_of(options));

  Inspection::Watched watched{cause_at(GraphIndex(graph), Kind::kRounding, names[0]),
                              dtype,
                              {},
                              NAN,
                              NAN,
                              {},
                              as_typed ? "its own types" : plain.name(),
                              {names[0], {}}};
  watched.place.tensor = names[0];
  for (const Sample& sample : session.samples()) {
    const Tensor wanted = run_sample(exact, sample)[0];
    if (watched.error.elements == 0) watched.shape = wanted.shape();
    watched.error.add(sample.name, run_sample(narrow, sample)[0], wanted);
    for (const double value : wanted.to_doubles()) {
      watched.lowest = std::fmin(watched.lowest, value);
      watched.highest = std::fmax(watched.highest, value);
    }
    const FormatFit fit = measure_fit(wanted.converted(DType::kF32), format);
    watched.fit.elements += fit.elements;
    watched.fit.subnormal += fit.subnormal;
    watched.fit.vanishing += fit.vanishing;
    watched.fit.overflowing += fit.overflowing;
  }
  return watched;
}

/// By the names of the nodes, and of their first outputs.
std::map<std::string, DType> planned_types(const std::filesystem::path& plan) {
  std::map<std::string, DType> types;
  const SavedPlan saved = plan.empty() ? SavedPlan() : load_plan(plan);
  for (const SavedPlan::Entry& entry : saved.nodes) {
    DType type = entry.width == Width::kHalf ? entry.type : DType::kF32;
    if (entry.width == Width::kQuantized) type = saved.bytes;
    types[entry.tensor] = type;
    if (!entry.node.empty()) types[entry.node] = type;
  }
  return types;
}

}  // namespace

Inspection inspect(const Options& options) {
  const Model model = load_model(options.model.path);
  protect_data(options, model);
  const Types types = infer_types(model);
  const Precision precision = plain_precision(options).precision;
  const Format& format = precision == Precision::kTf32 ? kTf32 : format_of(dtype_of(precision));
  Inspection result{name_of(options.model),
                    std::string(format.name),
                    model.opset(),
                    model.graph.inputs,
                    model.graph.outputs,
                    {},
                    {},
                    {},
                    {},
                    find_weight_risks(widen(model), format),
                    std::nullopt};
  const auto type_of = [&](const std::string& name) {
    return types.contains(name) ? name_of(types.at(name)) : name_of(DType::kUndefined);
  };
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Weight& weight : graph.weights)
      result.weight_bytes[std::string(type_of(weight.name))] += static_cast<int64_t>(weight.tensor.byte_size());
    for (const Node& node : graph.nodes) {
      ++result.operators[node.domain.empty() ? node.op : node.domain + "." + node.op];
      ++result.node_types[std::string(type_of(node.id()))];
      if (node.is("Cast") && !node.inputs.empty())
        ++result.casts[fmt::format("{} to {}", type_of(node.inputs[0]), type_of(node.id()))];
    }
  });
  if (!options.layer_info.empty())
    result.layers = check_layers(model, types, options.layer_info, planned_types(options.plan));
  if (!options.tensor.empty()) result.watched = watch(options, format);
  return result;
}

}  // namespace halfwise
