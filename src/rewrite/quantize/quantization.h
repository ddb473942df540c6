// What a model's products would be in 8 bits. docs/quantization.md has the rules.
#pragma once

#include <map>

#include "graph/index.h"
#include "rewrite/weight_channels.h"
#include "tensor/calibration_histogram.h"
#include "tensor/channel_statistics.h"

namespace halfwise {

/// The first at which QuantizeLinear takes FP16 and gives FP8.
constexpr int64_t kQdqOpset = 19;

struct Quantization {
  /// A computed tensor.
  struct Activation {
    DType type = DType::kUndefined;  // the weights', or UINT8 beside INT8
    std::array<float, kCalibratorNames.size()> scales = {};
    Calibrator calibrator = Calibrator::kMax;
    Tensor factors = {};  // if any, it is multiplied by them first

    [[nodiscard]] float scale() const { return scales[static_cast<size_t>(calibrator)]; }
  };

  /// A product, or an Add that joins a convolution's result to a tensor that is quantized anyway.
  struct Site {
    size_t input = 0;  // which is an activation
    /// Already on their codes' values, so that every runtime finds the same codes. An Add has none.
    Tensor weights = {};
    Tensor scales = {};
    int64_t axis = 0;
    /// If any, what makes up for the mean error of each channel of the result.
    Tensor shift = {};
    /// With that, the bias, and the input that it replaces: of this node, or of the Add after a MatMul.
    Tensor bias = {};
    std::string bias_node = {};
    size_t bias_input = 0;
    std::vector<double> input_means = {};  // by channel, that the shift is for

    [[nodiscard]] bool is_matmul_or_conv() const { return weights.size() > 0; }
  };

  DType type = DType::kUndefined;
  DType around = DType::kF32;  // the type of the scales, and of the nodes themselves
  std::map<std::string, Activation> activations;
  std::map<std::string, Site> sites;  // by node id
};

/// A tensor, and the products that could read it in 8 bits.
struct FanOut {
  std::string tensor;
  std::vector<const Node*> nodes;
  std::vector<Filters> filters;

  [[nodiscard]] int64_t axis() const { return filters[0].input_axis(); }
};

/// Those of the main graph, among the products of an FP32 model that have constant weights and are `allowed`.
std::vector<FanOut> find_fan_outs(const Graph& graph, DType type,
                                  const std::function<bool(const Node&, const Filters&)>& allowed);

/// The Adds of a Conv's result and the tensor of a fan-out, with the place of that among their inputs.
std::vector<GraphIndex::Read> find_residuals(const GraphIndex& graph, const FanOut& fan);

/// The scale, as a value of `around`, whose codes cover `range`.
float scale_for(double range, DType type, DType around);

/// Adds the site of `node`, whose input must be among the activations, with the nearest codes. With `channels`, which
/// are that input's before any factors, it corrects the bias.
void quantize_weights(Quantization& quantization, const Graph& scope, const GraphIndex& graph, const Node& node,
                      const ChannelStatistics* channels);

/// For each of the FP32 `weights` of a site's node, how much one step of its code is.
std::vector<float> code_steps(const Quantization& quantization, const Node& node, const Tensor& weights);

/// Gives that site the codes of `fitted`, and the bias that goes with them.
void set_codes(Quantization& quantization, const Node& node, const Tensor& weights, const Tensor& fitted);

/// Gives the nodes of one typed graph their QuantizeLinear and DequantizeLinear.
class QdqWriter {
 public:
  QdqWriter(const Quantization& quantization, NameSource& names) : quantization_(quantization), names_(names) {}

  /// Has `typed`, the form of `original` that is about to be appended, read its operands through pairs.
  void quantize(const Node& original, Node& typed, Graph& graph);
  /// Likewise, gives it the corrected bias of a product so far, in the type that it reads.
  void correct(const Node& original, Node& typed, DType type, Graph& graph);

 private:
  std::string add_weight(const std::string& hint, const Tensor& tensor, DType type, Graph& graph);
  std::string add_pair(const std::string& hint, const std::string& input, DType type, const Tensor& scales,
                       int64_t axis, Graph& graph);

  const Quantization& quantization_;
  NameSource& names_;
  std::map<std::string, std::string> dequantized_;
  std::map<std::string, const Quantization::Site*> biases_;
};

}  // namespace halfwise
