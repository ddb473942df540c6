// Moves scales so that values fit. Only Mul nodes are added here; folding then takes most of them into weights.
#include <algorithm>
#include <cmath>

#include "rewrite/fused/fusion.h"
#include "rewrite/repair/graph_editor.h"

namespace halfwise {
namespace {

/// Follows, in one pass, the power of two by which each tensor differs from its true value.
///
/// A tensor that overflows is computed smaller. That spreads through whatever commutes with a scale, such as a residual
/// stream, and ends at a normalization, which absorbs it, or at the next product, after which it is undone.
class Rescaler {
 public:
  explicit Rescaler(Editor& editor) : editor_(editor) {}

  void run() {
    const std::vector<Node*> nodes = editor_.nodes();
    double largest = 0;
    for (const Node* node : nodes) {
      if (can_shrink(*node)) largest = std::max(largest, editor_.range(node->id()).largest);
    }
    const RepairOptions& options = editor_.context().options;
    if (!editor_.is_too_large(largest) && !options.script) return;
    // One scale for the whole scope keeps a growing stream from changing it on the way.
    scale_ = std::exp2(-std::ceil(std::log2(2 * options.headroom * largest / options.format.largest)));
    for (Node* node : nodes) {
      if (!node->is_any({"Shape", "Size"})) visit(*node);
    }
  }

 private:
  [[nodiscard]] bool can_shrink(const Node& node) const {
    constexpr double kBeyondHope = 0x1p30;  // a scale for more would lose the ordinary values
    const bool gates =
        node.is("Mul") && node.inputs[0] != node.inputs[1] &&
        std::ranges::none_of(node.inputs, [&](const std::string& input) { return editor_.constant(input) != nullptr; });
    return editor_.is_open(node) && (gates || has_weights(node) || node.is_any({"Add", "Sum"})) &&
           editor_.range(node.id()).largest < kBeyondHope && !is_square(node);
  }

  /// Squares, and sums of them, are better left in FP32: they need twice the range of their roots.
  [[nodiscard]] bool is_square(const Node& node) const {
    if (node.is("Pow") || (node.is("Mul") && node.inputs[0] == node.inputs[1])) return true;
    if (!node.is_any({"Add", "Sum", "ReduceMean", "ReduceSum"})) return false;
    return std::ranges::any_of(node.inputs, [&](const std::string& input) {
      const Node* writer = editor_.writer(input);
      return writer != nullptr && !writer->is_any({"Add", "Sum"}) && is_square(*writer);
    });
  }

  [[nodiscard]] bool has_weights(const Node& node) const {
    return is_matmul_or_conv(node) && editor_.constant(node.inputs[1]) != nullptr;
  }

  [[nodiscard]] int exponent(const std::string& tensor) const {
    const auto found = exponents_.find(tensor);
    return found == exponents_.end() ? 0 : found->second;
  }

  void coerce(Node& node, size_t index, int wanted) {
    const int has = index < node.inputs.size() && !node.inputs[index].empty() ? exponent(node.inputs[index]) : wanted;
    if (has == wanted) return;
    editor_.scale_input(node, index, std::ldexp(1.0, wanted - has));
    exponents_[node.inputs[index]] = wanted;
  }

  /// The exponent that the node's result is to have at most.
  std::optional<int> needed(const Node& node) {
    if (!can_shrink(node)) return std::nullopt;
    // What overflows in a stream that is scaled already follows from the first place.
    const bool follows = carries_scale(node, 0) && std::ranges::any_of(node.inputs, [&](const std::string& input) {
                           return exponent(input) < 0;
                         });
    const std::optional<Repair> edit =
        follows ? std::nullopt
                : editor_.decide({Repair::Kind::kRescale, node.id(), scale_}, editor_.overflows(node.id()));
    return edit ? std::optional(std::ilogb(edit->value)) : std::nullopt;
  }

  /// Adjusts the node's inputs, and returns the exponent of its result.
  int propagate(Node& node, std::optional<int> needs) {
    const int first = node.inputs.empty() ? 0 : exponent(node.inputs[0]);
    const int second = node.inputs.size() < 2 ? 0 : exponent(node.inputs[1]);
    if (editor_.is_open(node)) {
      if (has_weights(node) || node.is("Mul")) {
        const int result = std::min(first + second, needs.value_or(first + second));
        coerce(node, 0, result - second);
        coerce(node, 2, result);
        return result;
      }
      if (node.is("Div")) return first - second;
      if (node.is("Reciprocal")) return -first;
      if (node.is("Sqrt") && first % 2 == 0) return first / 2;
      if (node.is("Pow") && editor_.scalar(node.inputs[1]) == 2) return 2 * first;
      if (node.is_any({"LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"}) &&
          node.outputs.size() == 1) {
        if (first != 0) node.attributes["epsilon"] = std::ldexp(node.get("epsilon", 1e-5F), 2 * first);
        for (size_t index = 1; index < node.inputs.size(); ++index) coerce(node, index, 0);
        return 0;
      }
      if (node.is("Clip") && node.attributes.empty()) return align(node, first, [](size_t) { return true; });
      if (carries_scale(node, node.is("Where") ? 1 : 0) &&
          std::ranges::none_of(node.outputs, [&](const std::string& output) {
            return output != node.id() && editor_.escapes(output);
          })) {
        int lowest = needs.value_or(0);
        for (size_t index = 0; index < node.inputs.size(); ++index) {
          if (carries_scale(node, index)) lowest = std::min(lowest, exponent(node.inputs[index]));
        }
        return align(node, lowest, [&](size_t index) { return carries_scale(node, index); });
      }
    }
    return align(node, 0, [](size_t) { return false; });
  }

  /// Brings the chosen inputs to `wanted`, and the others to their true values.
  int align(Node& node, int wanted, const std::function<bool(size_t)>& chosen) {
    for (size_t index = 0; index < node.inputs.size(); ++index) coerce(node, index, chosen(index) ? wanted : 0);
    return wanted;
  }

  void visit(Node& node) {
    const std::optional<int> needs = needed(node);
    const int result = propagate(node, needs);
    if (result == 0) return;
    for (const std::string& output : node.outputs) {
      if (!editor_.range(output).is_fp32) continue;
      editor_.context().ranges[output].largest *= std::ldexp(1.0, result);
      exponents_[output] = result;
    }
    if (editor_.escapes(node.id()) || (has_weights(node) && !needs)) {
      exponents_.erase(node.id());
      editor_.scale_output(node, std::ldexp(1.0, -result));
    }
  }

  Editor& editor_;
  double scale_ = 1;
  std::unordered_map<std::string, int> exponents_;
};

bool reaches_softmax(const Editor& editor, const std::string& tensor, int depth) {
  return depth > 0 && std::ranges::any_of(editor.readers(tensor), [&](const Node* reader) {
           return reader->is("Softmax") ||
                  (!is_matmul_or_conv(*reader) && reaches_softmax(editor, reader->id(), depth - 1));
         });
}

}  // namespace

void scale_queries(Editor& editor) {
  for (Node* node : editor.nodes()) {
    if (!editor.is_open(*node) || !node->is_any({"Mul", "Div"})) continue;
    const size_t data = node->is("Mul") && editor.scalar(node->inputs[0]) ? 1 : 0;
    const std::optional<double> constant = editor.scalar(node->inputs[1 - data]);
    const std::string scores = node->inputs[data];
    Node* product = editor.writer(scores);
    if (!constant || product == nullptr || !product->is("MatMul") || editor.constant(product->inputs[1]) != nullptr ||
        !editor.is_private(scores) || editor.range(scores).shape != editor.range(node->id()).shape ||
        !reaches_softmax(editor, node->id(), 4)) {
      continue;
    }
    const double factor = node->is("Mul") ? *constant : 1 / *constant;
    // A fused attention applies the scale to sums that it has not rounded yet.
    const bool for_digits = editor.context().options.digits && !can_write(editor.context(), "Attention");
    const bool helps = std::abs(factor) < 1 && (for_digits || editor.overflows(scores));
    if (!editor.decide({Repair::Kind::kScaleQuery, node->id(), factor}, helps)) continue;
    editor.scale_input(*product, 0, factor);
    editor.bypass(*node, data);
  }
}

void rescale(Editor& editor) { Rescaler(editor).run(); }

}  // namespace halfwise
