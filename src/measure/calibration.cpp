#include "measure/calibration.h"

#include "measure/ranges.h"
#include "rewrite/quantize/signs.h"
#include "rewrite/quantize/smoothing.h"

namespace halfwise {
namespace {

std::vector<std::string> tensors_of(const std::vector<FanOut>& fans) {
  std::vector<std::string> tensors;
  std::ranges::transform(fans, std::back_inserter(tensors), &FanOut::tensor);
  return tensors;
}

/// Shaped to broadcast along the fan-out's axis.
Tensor as_factors(const std::vector<double>& factors, const FanOut& fan, int64_t rank) {
  Dims shape(rank - normalize_axis(fan.axis(), rank), 1);
  shape[0] = std::ssize(factors);
  return Tensor::of_doubles(factors, shape).converted(DType::kF32);
}

Tensor times_factors(const Tensor& tensor, const Tensor& factors) {
  if (factors.size() == 0 || tensor.size() == 0) return tensor;
  const int64_t rank = rank_of(tensor.shape());
  const int64_t run = element_count(tensor.shape(), rank - rank_of(factors.shape()) + 1, rank);
  Tensor result(DType::kF32, tensor.shape());
  for (int64_t at = 0; at < tensor.size();) {
    for (const float factor : factors.elements<float>()) {
      for (const int64_t end = at + run; at < end; ++at)
        result.elements<float>()[at] = tensor.elements<float>()[at] * factor;
    }
  }
  return result;
}

}  // namespace

std::vector<ChannelStatistics> measure_channels(const Session& session, const Model& model,
                                                const std::vector<FanOut>& fans) {
  std::vector<ChannelStatistics> channels(fans.size());
  watch_tensors(session, model, tensors_of(fans),
                [&](size_t fan, const Tensor& values) { channels[fan].add(values, fans[fan].axis()); });
  return channels;
}

Quantization calibrate(const Session& session, const Model& model, const CalibrationOptions& options) {
  const GraphIndex graph(model.graph);
  const std::vector<FanOut> fans =
      find_fan_outs(model.graph, options.type,
                    [&](const Node& node, const Filters& filters) { return options.allows(node, &filters); });
  const std::vector<ChannelStatistics> channels = measure_channels(session, model, fans);
  const auto never_negative = options.has_unsigned && options.type == DType::kI8
                                  ? find_never_negative(model.graph, graph)
                                  : std::unordered_set<std::string>();
  Quantization result{options.type, options.around, {}, {}};
  for (size_t index = 0; index < fans.size(); ++index) {
    const FanOut& fan = fans[index];
    Quantization::Activation& activation = result.activations[fan.tensor] = {
        .type = never_negative.contains(fan.tensor) ? DType::kU8 : options.type, .calibrator = options.calibrator};
    if (channels[index].count == 0) continue;
    std::vector<GraphIndex::Read> residuals =
        options.refines ? find_residuals(graph, fan) : std::vector<GraphIndex::Read>();
    const Smoothing smoothing =
        options.type == DType::kI8 && options.refines ? best_smoothing(channels[index], fan.filters) : Smoothing();
    // The Mul takes time, and a residual Add cannot share its result.
    if (!smoothing.factors.empty() &&
        options.repairs({Repair::Kind::kSmooth, fan.tensor}, smoothing.gain >= (residuals.empty() ? 2 : 4))) {
      activation.factors = as_factors(smoothing.factors, fan, channels[index].rank);
      continue;
    }
    for (const auto& [add, input] : residuals) {
      const bool is_outermost =
          std::ranges::any_of(model.graph.nodes, [add = add](const Node& node) { return &node == add; });
      if (is_outermost && options.allows(*add, nullptr)) result.sites[add->id()].input = input;
    }
  }

  std::vector<Histogram> histograms(fans.size());
  watch_tensors(session, model, tensors_of(fans), [&](size_t fan, const Tensor& values) {
    const Tensor even = times_factors(values, result.activations.at(fans[fan].tensor).factors);
    histograms[fan].add(even.elements<float>());
  });
  session.monitor.step("quantizing the weights");
  for (size_t index = 0; index < fans.size(); ++index) {
    if (channels[index].count == 0) continue;
    Quantization::Activation& activation = result.activations.at(fans[index].tensor);
    for (size_t each = 0; each < activation.scales.size(); ++each) {
      const double range = histograms[index].range(static_cast<Calibrator>(each), activation.type);
      activation.scales[each] = scale_for(range, activation.type, options.around);
    }
    for (const Node* node : fans[index].nodes) {
      const bool corrects = options.repairs({Repair::Kind::kCorrectBias, node->id()}, true);
      quantize_weights(result, model.graph, graph, *node, corrects ? &channels[index] : nullptr);
    }
  }
  return result;
}

}  // namespace halfwise
