// Evens out the channels that products read, through the weights of the nodes that make them. That adds no node.
#include <cmath>

#include "rewrite/quantize/smoothing.h"

namespace halfwise {
namespace {

/// Finds the weights that would scale a tensor's channels.
class Absorption {
 public:
  explicit Absorption(Editor& editor) : editor_(editor) {}

  /// Whether there are any, for the channels from `offset` on among all.
  bool find(const std::string& tensor, int64_t axis, int64_t offset) {
    Node* node = editor_.writer(tensor);
    const Dims shape = editor_.range(tensor).shape;
    if (node == nullptr || node->id() != tensor || node->inputs.empty()) return false;
    largest_ = std::max(largest_, editor_.range(tensor).largest);
    const Part part{node, 1, offset, shape[axis], rank_of(shape) - 1 - axis};
    const auto further = [&](const std::string& input, int64_t its_axis) {
      return editor_.is_private(input) && find(input, its_axis, offset);
    };
    if (const std::optional<Filters> filters = Filters::of(editor_, node)) {
      products_.push_back(part);
      return filters->axis() == axis && (!has_bias(*node) || take(part, 2, 0));
    }
    if (node->is_any({"BatchNormalization", "InstanceNormalization"}))
      return axis == 1 && take(part, 1, 0) && take(part, 2, 0);
    if (node->is_any({"LayerNormalization", "RMSNormalization"}))
      return take(part, 1, part.later_axes) && (!has_bias(*node) || take(part, 2, part.later_axes));
    if (node->is_any({"Mul", "Add"})) {
      const size_t weight = editor_.constant(node->inputs[0]) != nullptr ? 0 : 1;
      const std::string& other = node->inputs[1 - weight];
      return take(part, weight, part.later_axes) &&
             (node->is("Mul") || (editor_.range(other).shape == shape && further(other, axis)));
    }
    if (keeps_channels(editor_, *node, node->inputs[0], axis)) return further(node->inputs[0], axis);
    if (!node->is("Concat") || normalize_axis(node->get<int64_t>("axis", 0), rank_of(shape)) != axis) return false;
    for (const std::string& input : node->inputs) {
      if (!further(input, axis)) return false;
      offset += editor_.range(input).shape[axis];
    }
    return true;
  }

  /// Of the tensors on the way. Before a Relu, a channel that is nearly silent may be far below 0.
  [[nodiscard]] double largest() const { return largest_; }

  void scale(const std::vector<double>& factors) {
    for (const Part& part : products_) {
      const auto first = factors.begin() + part.offset;
      editor_.change_weight(*part.node, 1,
                            Filters::of(editor_, part.node)->outputs_times({first, first + part.channels}));
    }
    for (const Part& part : vectors_) {
      const Tensor& old = *editor_.constant(part.node->inputs[part.input]);
      std::vector<double> values = old.to_doubles();
      for (int64_t channel = 0; channel < part.channels; ++channel) values[channel] *= factors[part.offset + channel];
      editor_.change_weight(*part.node, part.input, Tensor::of_doubles(values, old.shape()).converted(DType::kF32));
    }
  }

 private:
  struct Part {
    Node* node;
    size_t input;
    int64_t offset;
    int64_t channels;
    int64_t later_axes;
  };

  /// Whether that input is a weight with one value for each channel, and `later_axes` more axes of size 1.
  bool take(Part part, size_t input, int64_t later_axes) {
    const Tensor* weight = editor_.constant(part.node->inputs[input]);
    part.input = input;
    vectors_.push_back(part);
    return weight != nullptr && weight->size() == part.channels && rank_of(weight->shape()) > later_axes &&
           weight->shape().rbegin()[later_axes] == part.channels;
  }

  Editor& editor_;
  std::vector<Part> products_;
  std::vector<Part> vectors_;
  double largest_ = 0;
};

void equalize(Editor& editor, const std::string& tensor) {
  constexpr double kLeastGain = 1.2;
  const std::vector<Node*> readers = editor.readers(tensor);
  std::vector<Filters> filters;
  for (const Node* reader : readers) {
    const std::optional<Filters> own = Filters::of(editor, reader);
    if (!own || reader->inputs[0] != tensor || std::ranges::count(reader->inputs, tensor) != 1) return;
    filters.push_back(*own);
    if (own->input_axis() != filters[0].input_axis()) return;
  }
  Absorption absorption(editor);
  if (editor.escapes(tensor) || !absorption.find(tensor, filters[0].input_axis(), 0)) return;
  Smoothing smoothing = best_smoothing(editor.range(tensor).channels, filters);
  if (!editor.decide({Repair::Kind::kEqualize, tensor}, smoothing.gain >= kLeastGain)) return;
  const double room = std::max(kFp16.largest / (2 * editor.context().options.headroom) / absorption.largest(), 1.0);
  const double unit = std::exp2(std::ceil(std::log2(std::max(std::ranges::max(smoothing.factors) / room, 1.0))));
  for (double& factor : smoothing.factors) factor /= unit;
  absorption.scale(smoothing.factors);
  for (double& factor : smoothing.factors) factor = 1 / factor;
  for (size_t index = 0; index < readers.size(); ++index)
    editor.change_weight(*readers[index], 1, filters[index].inputs_times(smoothing.factors));
}

}  // namespace

void equalize_channels(Editor& editor) {
  std::vector<Node*> nodes = editor.nodes();
  // Last first: once a product's results are even, their errors count alike.
  std::ranges::reverse(nodes);
  for (const Node* node : nodes) {
    if (editor.is_open(*node) && editor.range(node->id()).channels.count > 0) equalize(editor, node->id());
  }
}

}  // namespace halfwise
