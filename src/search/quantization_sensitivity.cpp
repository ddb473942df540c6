#include "search/quantization_sensitivity.h"

#include "measure/perturbation.h"

namespace halfwise {
namespace {

/// By calibrator; those that were not asked for are 0.
using Prices = std::array<double, kCalibratorNames.size()>;

/// The weights that would give the unscaled input the same results.
Value unsmoothed(Builder& builder, const Node& node, const Quantization::Site& site, const Tensor& factors) {
  if (factors.size() == 0) return builder.constant(site.weights);
  return builder.constant(Filters::of(node, site.weights.converted(DType::kF32))->inputs_times(factors.to_doubles()));
}

/// By node id.
std::map<std::string, Prices> measure(const Reference& reference, const Retyper& retyper, const OutputWeights& emphasis,
                                      size_t runs, bool all) {
  const Quantization& quantization = retyper.quantization();
  std::vector<Perturbation> perturbations;
  std::vector<std::span<double>> totals;
  std::map<std::string, Prices> prices;
  for (const Node& node : retyper.model().graph.nodes) {
    const auto found = quantization.sites.find(node.id());
    if (found == quantization.sites.end()) continue;
    const Quantization::Site& site = found->second;
    const Quantization::Activation& activation = quantization.activations.at(node.inputs[site.input]);
    Prices& own = prices[node.id()];
    for (size_t each = 0; each < own.size(); ++each) {
      if (!all && static_cast<Calibrator>(each) != activation.calibrator) continue;
      totals.emplace_back(&own[each], 1);
      perturbations.push_back({node.id(), site.input, [&, each](Value x) {
                                 const double scale = activation.scales[each];
                                 return activation.factors.size() == 0
                                            ? through_codes(x, quantization.type, scale)
                                            : through_codes(x, quantization.type,
                                                            scale / x.builder().constant(activation.factors));
                               }});
    }
    if (!site.is_matmul_or_conv()) continue;
    totals.emplace_back(own);
    perturbations.push_back({node.id(), 1,
                             [&](Value old) { return unsmoothed(old.builder(), node, site, activation.factors); },
                             site.shift});
  }
  measure_perturbations(reference, retyper.model(), perturbations, emphasis, runs);
  for (size_t index = 0; index < perturbations.size(); ++index) {
    for (double& total : totals[index]) total += perturbations[index].price;
  }
  return prices;
}

BytePrices chosen(const Retyper& retyper, const std::map<std::string, Prices>& prices) {
  const Quantization& quantization = retyper.quantization();
  BytePrices result;
  for (const Node& node : retyper.model().graph.nodes) {
    if (!prices.contains(node.id())) continue;
    const Calibrator calibrator =
        quantization.activations.at(node.inputs[quantization.sites.at(node.id()).input]).calibrator;
    result[node.id()] = prices.at(node.id())[static_cast<size_t>(calibrator)];
  }
  return result;
}

}  // namespace

BytePrices price_bytes(const Reference& reference, const Retyper& retyper, const OutputWeights& emphasis, size_t runs) {
  return chosen(retyper, measure(reference, retyper, emphasis, runs, false));
}

BytePrices choose_ranges(const Reference& reference, Retyper& retyper, size_t runs) {
  const std::map<std::string, Prices> prices = measure(reference, retyper, OutputWeights(reference), runs, true);
  std::map<std::string, Prices> by_tensor;
  for (const Node& node : retyper.model().graph.nodes) {
    if (!prices.contains(node.id())) continue;
    Prices& total = by_tensor[node.inputs[retyper.quantization().sites.at(node.id()).input]];
    std::ranges::transform(total, prices.at(node.id()), total.begin(), std::plus{});
  }
  for (const auto& [tensor, total] : by_tensor)
    retyper.set_calibrator(tensor, static_cast<Calibrator>(std::ranges::min_element(total) - total.begin()));
  return chosen(retyper, prices);
}

void set_byte_prices(Sensitivities& sensitivities, const BytePrices& prices) {
  for (auto& [id, work] : sensitivities.nodes) {
    if (const auto found = prices.find(id); found != prices.end()) work.byte_price = found->second;
  }
}

}  // namespace halfwise
