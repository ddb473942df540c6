#include "rewrite/quantize/quantization.h"

#include "tensor/quantization_grid.h"

namespace halfwise {
namespace {

/// The bias that follows a product, if one weight holds it, or could.
struct Bias {
  const Node* node = nullptr;
  size_t input = 2;
  Tensor values = {};
};

Bias find_bias(const GraphIndex& graph, const Graph& scope, const Node& product, int64_t channels) {
  Bias bias{&product};
  if (product.is("MatMul")) {
    const std::vector<GraphIndex::Read>& reads = graph.reads(product.id());
    if (reads.size() != 1 || !reads[0].node->is("Add") ||
        std::ranges::count(scope.outputs, product.id(), &Port::name) > 0)
      return {};
    bias = {reads[0].node, 1 - reads[0].index};
  } else if (product.get("beta", 1.0F) != 1) {
    return {};
  } else if (!has_bias(product)) {
    return {&product, 2, Tensor::zeros(DType::kF32, {channels})};
  }
  const Weight* weight = graph.weight(bias.node->inputs[bias.input]);
  if (weight == nullptr || weight->tensor.shape() != Dims{channels}) return {};
  bias.values = weight->tensor;
  return bias;
}

}  // namespace

std::vector<FanOut> find_fan_outs(const Graph& graph, DType type,
                                  const std::function<bool(const Node&, const Filters&)>& allowed) {
  const GraphIndex index(graph);
  std::vector<FanOut> fans;
  std::unordered_map<std::string, size_t> places;
  for (const Node& node : graph.nodes) {
    const Weight* weight =
        is_matmul_or_conv(node) && index.weight(node.inputs[0]) == nullptr ? index.weight(node.inputs[1]) : nullptr;
    if (weight == nullptr || weight->tensor.dtype() != DType::kF32) continue;
    const std::optional<Filters> filters = Filters::of(node, weight->tensor);
    const bool grouped = node.get<int64_t>("group", 1) > 1;
    if (!filters || (node.is("MatMul") && weight->tensor.shape().size() > 2) ||
        (grouped && (type != DType::kI8 || node.is("ConvTranspose"))) || !allowed(node, *filters) ||
        !std::ranges::all_of(weight->tensor.elements<float>(), [](float value) { return std::isfinite(value); }))
      continue;
    const auto [place, added] = places.emplace(node.inputs[0], fans.size());
    FanOut& fan = added ? fans.emplace_back(FanOut{node.inputs[0], {}, {}}) : fans[place->second];
    if (!added && fan.axis() != filters->input_axis()) continue;
    fan.nodes.push_back(&node);
    fan.filters.push_back(*filters);
  }
  return fans;
}

std::vector<GraphIndex::Read> find_residuals(const GraphIndex& graph, const FanOut& fan) {
  std::vector<GraphIndex::Read> found;
  std::ranges::copy_if(graph.reads(fan.tensor), std::back_inserter(found), [&](const GraphIndex::Read& read) {
    const Node* other = read.node->is("Add") ? graph.writer(read.node->inputs[1 - read.index]) : nullptr;
    return other != nullptr && other->is("Conv") && other->id() != fan.tensor;
  });
  return found;
}

float scale_for(double range, DType type, DType around) {
  if (range == 0) return 1;
  const auto scale = static_cast<float>(range / largest_code(type));
  if (around == DType::kF32) return std::max(scale, std::numeric_limits<float>::min());
  Float16 half(std::min(scale, kFp16.largest / 2));
  if (static_cast<float>(half) < scale) ++half.bits;
  return static_cast<float>(half);
}

void quantize_weights(Quantization& quantization, const Graph& scope, const GraphIndex& graph, const Node& node,
                      const ChannelStatistics* channels) {
  constexpr double kMostBiasCode = 1 << 30;  // runtimes add an INT8 product's bias in 32 bits
  const Quantization::Activation& activation = quantization.activations.at(node.inputs[0]);
  const std::span<const float> factors = activation.factors.elements<float>();
  const Filters filters = *Filters::of(node, graph.weight(node.inputs[1])->tensor);
  const std::span<const float> exact = filters.weights().elements<float>();
  const Bias bias = find_bias(graph, scope, node, filters.channels());
  const std::vector<double> biases =
      bias.node != nullptr ? bias.values.to_doubles() : std::vector<double>(filters.channels());
  std::vector<double> ranges(biases.size());
  filters.each([&](int64_t at, int64_t output, int64_t input) {
    ranges[output] = std::max(ranges[output], std::abs(exact[at] / (factors.empty() ? 1.0 : factors[input])));
  });
  const double input_scale = std::ranges::min(activation.scales);
  std::vector<float> scales(ranges.size());
  for (size_t output = 0; output < ranges.size(); ++output) {
    const double floor = quantization.type == DType::kI8
                             ? std::abs(biases[output]) / input_scale / kMostBiasCode * largest_code(DType::kI8)
                             : 0;
    scales[output] = scale_for(std::max(ranges[output], floor), quantization.type, quantization.around);
  }

  Quantization::Site& site = quantization.sites[node.id()];
  site.scales = Tensor::of_floats(scales, {filters.channels()});
  site.axis = filters.weight_axis();
  // Each result of a ConvTranspose takes only some of the taps.
  if (channels != nullptr && bias.node != nullptr && !node.is("ConvTranspose")) {
    site.shift = Tensor::zeros(DType::kF32, {filters.channels()});
    site.bias = bias.values;
    site.bias_node = bias.node->id();
    site.bias_input = bias.input;
    for (size_t input = 0; input < channels->sums.size(); ++input) site.input_means.push_back(channels->mean(input));
  }
  set_codes(quantization, node, filters.weights(), filters.weights());
}

std::vector<float> code_steps(const Quantization& quantization, const Node& node, const Tensor& weights) {
  const std::span<const float> scales = quantization.sites.at(node.id()).scales.elements<float>();
  const std::span<const float> factors = quantization.activations.at(node.inputs[0]).factors.elements<float>();
  std::vector<float> steps(weights.size());
  Filters::of(node, weights)->each([&](int64_t at, int64_t output, int64_t input) {
    steps[at] = scales[output] * (factors.empty() ? 1 : factors[input]);
  });
  return steps;
}

void set_codes(Quantization& quantization, const Node& node, const Tensor& weights, const Tensor& fitted) {
  Quantization::Site& site = quantization.sites.at(node.id());
  const std::vector<float> steps = code_steps(quantization, node, weights);
  const Tensor snapped(DType::kF32, weights.shape());
  std::vector<double> shift(site.scales.size());
  Filters::of(node, weights)->each([&](int64_t at, int64_t output, int64_t input) {
    const float code = nearest_code(quantization.type, fitted.elements<float>()[at] / steps[at]);
    snapped.elements<float>()[at] = code * site.scales.elements<float>()[output];
    if (!site.input_means.empty())
      shift[output] += (weights.elements<float>()[at] - code * steps[at]) * site.input_means[input];
  });
  site.weights = snapped.converted(quantization.around);
  if (site.bias_node.empty()) return;
  std::vector<double> biases = site.bias.to_doubles();
  for (size_t output = 0; output < shift.size(); ++output) {
    shift[output] *= node.get("alpha", 1.0F);
    biases[output] += shift[output] - site.shift.elements<float>()[output];
  }
  site.shift = Tensor::of_doubles(shift, site.scales.shape()).converted(DType::kF32);
  site.bias = Tensor::of_doubles(biases, site.scales.shape()).converted(DType::kF32);
}

std::string QdqWriter::add_weight(const std::string& hint, const Tensor& tensor, DType type, Graph& graph) {
  return graph.weights.emplace_back(Weight{names_.fresh(hint), tensor.converted(type)}).name;
}

std::string QdqWriter::add_pair(const std::string& hint, const std::string& input, DType type, const Tensor& scales,
                                int64_t axis, Graph& graph) {
  const std::string scale = add_weight(hint + "_scale", scales, quantization_.around, graph);
  const std::string zero = add_weight(hint + "_zero", Tensor::zeros(type, scales.shape()), type, graph);
  const std::string codes = names_.fresh(hint + "_quantized");
  std::string values = names_.fresh(hint + "_dequantized");
  for (Node node : {Node{"QuantizeLinear", {input, scale, zero}, {codes}, {}, names_.fresh(hint + "/quantize")},
                    Node{"DequantizeLinear", {codes, scale, zero}, {values}, {}, names_.fresh(hint + "/dequantize")}}) {
    if (!scales.shape().empty()) node.attributes["axis"] = axis;
    graph.nodes.push_back(std::move(node));
  }
  return values;
}

void QdqWriter::quantize(const Node& original, Node& typed, Graph& graph) {
  const Quantization::Site& site = quantization_.sites.at(original.id());
  const std::string& tensor = original.inputs[site.input];
  std::string& dequantized = dequantized_[tensor];
  if (dequantized.empty()) {
    const Quantization::Activation& activation = quantization_.activations.at(tensor);
    std::string input = typed.inputs[site.input];
    if (activation.factors.size() > 0) {
      const std::string factors = add_weight(tensor + "_factors", activation.factors, quantization_.around, graph);
      graph.nodes.push_back(
          {"Mul", {input, factors}, {names_.fresh(tensor + "_even")}, {}, names_.fresh(tensor + "/smooth")});
      input = graph.nodes.back().id();
    }
    dequantized = add_pair(tensor, input, activation.type, Tensor::scalar(activation.scale(), DType::kF32), 0, graph);
  }
  typed.inputs[site.input] = dequantized;
  if (!site.is_matmul_or_conv()) return;
  const std::string weights = add_weight(original.inputs[1] + "_rounded", site.weights, quantization_.around, graph);
  typed.inputs[1] = add_pair(original.inputs[1], weights, quantization_.type, site.scales, site.axis, graph);
  if (!site.bias_node.empty()) biases_[site.bias_node] = &site;
}

void QdqWriter::correct(const Node& original, Node& typed, DType type, Graph& graph) {
  const auto found = biases_.find(original.id());
  if (found == biases_.end()) return;
  const Quantization::Site& site = *found->second;
  typed.inputs.resize(std::max(typed.inputs.size(), site.bias_input + 1));
  typed.inputs[site.bias_input] = add_weight(original.id() + "_corrected_bias", site.bias, type, graph);
}

}  // namespace halfwise
