#include "measure/plain_precision.h"

#include "measure/calibration.h"
#include "ops/upgrade.h"

namespace halfwise {

PlainTyping plain_typing(const Model& model, const Model& wide, Precision precision, const PlainChoices& choices) {
  Graph ports{.name = {},
              .inputs = model.graph.inputs,
              .outputs = model.graph.outputs,
              .weights = {},
              .nodes = {},
              .extras = {}};
  const std::vector<bool>& halves = choices.half_inputs;
  if (halves.size() > 1 && halves.size() != ports.inputs.size())
    throw InputError("--input-types has {} entries for {} inputs; give one for each, or one for all", halves.size(),
                     ports.inputs.size());
  for (size_t index = 0; index < ports.inputs.size() && !halves.empty(); ++index) {
    if (halves[index % halves.size()] && ports.inputs[index].dtype == DType::kF32)
      ports.inputs[index].dtype = dtype_of(precision);
  }
  PlainTyping typing{Retyper(wide, ports, dtype_of(precision)), {}};
  if (precision != Precision::kTf32) typing.plan = typing.retyper.plain_plan();
  std::ignore = choices.overrides.forced_in(typing.retyper);  // they are 16-bit anyway, but must match
  for_each_node(typing.retyper.model().graph, [&](const Node& node) {
    if (choices.overrides.keeps(node)) typing.plan.erase(node.id());
  });
  return typing;
}

Model in_precision(const Model& model, const Model& wide, Precision precision, const PlainChoices& choices) {
  if (precision == Precision::kTf32 && choices.empty()) return model;
  PlainTyping typing = plain_typing(model, wide, precision, choices);
  return typing.retyper.apply(typing.plan);
}

Model in_precision(const Job& job, const Model& model, const Model& wide, Precision precision) {
  const PlainChoices& choices = job.options.choices;
  if (!is_quantized(precision)) return in_precision(model, wide, precision, choices);
  PlainTyping typing = plain_typing(model, upgrade(wide, kQdqOpset), precision, choices);
  const auto allows = [&](const Node& node, const Filters*) { return typing.plan.contains(node.id()); };
  typing.retyper.set_quantization(
      calibrate(job, typing.retyper.model(), job.samples,
                {quantized_type_of(precision), choices.beside_fp16 ? DType::kF16 : DType::kF32,
                 choices.calibrator.value_or(Calibrator::kMax), allows}));
  return typing.retyper.apply(typing.retyper.with_quantized(choices.beside_fp16 ? typing.plan : Plan()));
}

std::string plain(Precision precision, const PlainChoices& choices) {
  const std::string name = fmt::format("{}{}", name_of(precision), choices.beside_fp16 ? " and FP16" : "");
  if (!choices.empty()) return name + " with the types that you set";
  return precision == Precision::kTf32 ? name : "plain " + name;
}

}  // namespace halfwise
