#include "search/measured_rates.h"

namespace halfwise {
namespace {

/// The seconds that a multiply-add takes in each node, in the kernels that an engine has.
std::map<std::string, double> rates_of(const Session& session, Model model) {
  Runner runner(std::move(model), session.devices(), session.devices().chosen(), {.exact = false});
  std::map<std::string, std::pair<double, double>> totals;
  for (const KernelTime& kernel : runner.profile(session.samples()[0].inputs, true)) {
    for (const std::string& node : kernel.nodes) {
      totals[node].first += kernel.seconds;
      totals[node].second += static_cast<double>(kernel.multiply_adds);
    }
  }
  std::map<std::string, double> rates;
  for (const auto& [node, total] : totals) rates[node] = total.first / total.second;
  return rates;
}

}  // namespace

MeasuredRates measure_rates(const Session& session, Retyper& retyper, const FixRequest& request) {
  constexpr double kLaunchSeconds = 1.2e-6;  // of an empty kernel in a CUDA graph
  session.monitor.step("timing the matmuls and convolutions");
  MeasuredRates rates;
  try {
    rates = {rates_of(session, retyper.model()), rates_of(session, retyper.apply(retyper.plain_plan())),
             kLaunchSeconds * static_cast<double>(session.samples().size())};
    if (is_quantized(request.precision))
      rates.quantized = rates_of(session, retyper.apply(retyper.with_quantized(retyper.plain_plan())));
  } catch (const InputError&) {
    return {};  // with everything in 16 bits, an index or a shape can go wrong
  }
  return rates;
}

}  // namespace halfwise
