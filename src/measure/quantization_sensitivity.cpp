#include "measure/quantization_sensitivity.h"

#include "measure/perturbation.h"

namespace halfwise {
namespace {

/// By calibrator; those that were not asked for are 0.
using ByCalibrator = std::array<double, kCalibratorNames.size()>;

/// The weights that would give the unscaled input the same results.
Value unsmoothed(Builder& builder, const Node& node, const Quantization::Site& site, const Tensor& factors) {
  if (factors.size() == 0) return builder.constant(site.weights);
  return builder.constant(Filters::of(node, site.weights.converted(DType::kF32))->inputs_times(factors.to_doubles()));
}

/// By node id.
std::map<std::string, ByCalibrator> measure(const Session& session, const Retyper& retyper,
                                            const OutputImportance& importance, size_t runs, bool all) {
  const Quantization& quantization = retyper.quantization();
  std::vector<Perturbation> perturbations;
  std::vector<std::span<double>> totals;
  std::map<std::string, ByCalibrator> by_node;
  for (const Node& node : retyper.model().graph.nodes) {
    const auto found = quantization.sites.find(node.id());
    if (found == quantization.sites.end()) continue;
    const Quantization::Site& site = found->second;
    const Quantization::Activation& activation = quantization.activations.at(node.inputs[site.input]);
    ByCalibrator& own = by_node[node.id()];
    for (size_t each = 0; each < own.size(); ++each) {
      if (!all && static_cast<Calibrator>(each) != activation.calibrator) continue;
      totals.emplace_back(&own[each], 1);
      perturbations.push_back({node.id(), site.input, [&, each](Value x) {
                                 const double scale = activation.scales[each];
                                 return activation.factors.size() == 0
                                            ? through_codes(x, activation.type, scale)
                                            : through_codes(x, activation.type,
                                                            scale / x.builder().constant(activation.factors));
                               }});
    }
    if (!site.is_matmul_or_conv()) continue;
    totals.emplace_back(own);
    perturbations.push_back({node.id(), 1,
                             [&](Value old) { return unsmoothed(old.builder(), node, site, activation.factors); },
                             site.shift});
  }
  measure_perturbations(session, retyper.model(), perturbations, importance, runs);
  for (size_t index = 0; index < perturbations.size(); ++index) {
    for (double& total : totals[index]) total += perturbations[index].sensitivity;
  }
  return by_node;
}

QuantizationSensitivities chosen(const Retyper& retyper, const std::map<std::string, ByCalibrator>& by_node) {
  const Quantization& quantization = retyper.quantization();
  QuantizationSensitivities result;
  for (const Node& node : retyper.model().graph.nodes) {
    if (!by_node.contains(node.id())) continue;
    const Calibrator calibrator =
        quantization.activations.at(node.inputs[quantization.sites.at(node.id()).input]).calibrator;
    result[node.id()] = by_node.at(node.id())[static_cast<size_t>(calibrator)];
  }
  return result;
}

}  // namespace

QuantizationSensitivities measure_quantization(const Session& session, const Retyper& retyper,
                                               const OutputImportance& importance, size_t runs) {
  return chosen(retyper, measure(session, retyper, importance, runs, false));
}

QuantizationSensitivities choose_ranges(const Session& session, Retyper& retyper, size_t runs) {
  const std::map<std::string, ByCalibrator> by_node = measure(session, retyper, OutputImportance(session), runs, true);
  std::map<std::string, ByCalibrator> by_tensor;
  for (const Node& node : retyper.model().graph.nodes) {
    if (!by_node.contains(node.id())) continue;
    ByCalibrator& total = by_tensor[node.inputs[retyper.quantization().sites.at(node.id()).input]];
    std::ranges::transform(total, by_node.at(node.id()), total.begin(), std::plus{});
  }
  for (const auto& [tensor, total] : by_tensor)
    retyper.set_calibrator(tensor, static_cast<Calibrator>(std::ranges::min_element(total) - total.begin()));
  return chosen(retyper, by_node);
}

void set_quantization_sensitivities(Sensitivities& sensitivities, const QuantizationSensitivities& by_node) {
  for (auto& [id, work] : sensitivities.nodes) {
    if (const auto found = by_node.find(id); found != by_node.end()) work.quantized = found->second;
  }
}

}  // namespace halfwise
