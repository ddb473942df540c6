#include "commands/inspect.h"

#include <cmath>

#include "commands/compare.h"
#include "diagnose/evidence.h"
#include "graph/onnx_file.h"
#include "rewrite/widen.h"

namespace halfwise {
namespace {

Inspection::Watched watch(const JobOptions& options, const std::string& tensor, const Format& format) {
  const Job job(options);
  const Graph& graph = job.model.graph;
  const bool is_source =
      std::ranges::count(graph.inputs, tensor, &Port::name) + std::ranges::count(graph.weights, tensor, &Weight::name) >
      0;
  const std::vector<std::string> names = is_source ? std::vector{tensor} : tensors_matching(graph, {tensor});
  if (names.size() > 1)
    throw InputError("'{}' matches {} tensors, such as '{}'; name one", tensor, names.size(), names[0]);

  // Read through a node of its own, even an input or a weight is rounded as the model's nodes would see it.
  Model model = job.model;
  const std::string copy = NameSource(graph).fresh("watched");
  const DType dtype = infer_types(model).at(names[0]);
  model.graph.nodes.push_back({"Identity", names, {copy}});
  model.graph.outputs = {{copy, dtype}};
  const bool as_typed = has_half_types(model) && !options.precision;
  const Precision precision = options.precision.value_or(Precision::kFp16);
  Runner exact(widen(model), job.devices, job.devices.cpu());
  Runner narrow(as_typed ? model : in_precision(job, model, exact.model(), precision), job.devices,
                job.devices.chosen(), options.numerics());

  Inspection::Watched watched{cause_at(GraphIndex(graph), Kind::kRounding, names[0]), dtype,         {}, NAN, NAN, {},
                              as_typed ? "its own types" : plain(precision),          {names[0], {}}};
  watched.place.tensor = names[0];
  for (const Sample& sample : job.samples) {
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

}  // namespace

Inspection inspect(const JobOptions& options, const std::string& tensor, const std::filesystem::path& layer_info,
                   const std::map<std::string, DType>& planned) {
  const Model model = load_model(options.model);
  const Types types = infer_types(model);
  const Format& format =
      options.precision == Precision::kTf32 ? kTf32 : format_of(dtype_of(options.precision.value_or(Precision::kFp16)));
  Inspection result{options.model.string(),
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
  if (!layer_info.empty()) result.layers = check_layers(model, types, layer_info, planned);
  if (!tensor.empty()) result.watched = watch(options, tensor, format);
  return result;
}

}  // namespace halfwise
