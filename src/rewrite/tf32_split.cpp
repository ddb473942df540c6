#include "rewrite/tf32_split.h"

#include <cmath>

#include "ops/schema.h"
#include "tensor/rounding.h"

namespace halfwise {
namespace {

int64_t groups_of(const Node& node) { return node.get<int64_t>("group", 1); }

/// ONNX Runtime's Attention begins with the product of its first two inputs.
bool is_like_matmul(const Node& node) {
  return node.is("MatMul") || (node.op == "Attention" && node.domain == kOnnxRuntimeDomain);
}

/// The axis of a factor that the node sums along.
int64_t summed_axis(const Node& node, size_t factor) {
  if (is_like_matmul(node)) return factor == 0 ? -1 : -2;
  if (node.is("Gemm")) return (node.get<int64_t>(factor == 0 ? "transA" : "transB", 0) != 0) == (factor == 0) ? 0 : 1;
  return node.is("ConvTranspose") && factor == 1 ? 0 : 1;
}

/// From `parts` blocks of all the channels, to the parts of one group after another.
Tensor regrouping(int64_t groups, int64_t channels_in_group, int64_t parts) {
  const Dims blocks = {parts, groups, channels_in_group};
  const int64_t count = element_count(blocks);
  return Tensor::of_ints(sequence(0, count), blocks).transposed({1, 0, 2}).reshaped({count});
}

}  // namespace

bool can_split_for_tf32(const Node& node, const GraphIndex& graph, int64_t opset) {
  constexpr int64_t kNegativeAxesOpset = 11;
  if (is_like_matmul(node)) return opset >= kNegativeAxesOpset;
  if (!node.is_any({"Gemm", "Conv", "ConvTranspose"})) return false;
  if (groups_of(node) == 1) return true;
  // A depthwise convolution would lose its own kernel, which is far faster.
  const Weight* weight = graph.weight(node.inputs[1]);
  return node.is("Conv") && weight != nullptr && weight->tensor.shape()[1] > 1;
}

std::string Tf32Splitter::add_node(Node node, const std::string& hint, Graph& graph) {
  node.outputs = {names_.fresh(hint)};
  node.name = names_.fresh(node.id() + "/" + node.op);
  return graph.nodes.emplace_back(std::move(node)).id();
}

std::string Tf32Splitter::join_weight(const Weight& weight, bool is_split, const std::vector<Part>& parts, int64_t axis,
                                      Graph& graph) {
  Dims shape = weight.tensor.shape();
  axis = axis < 0 ? std::max<int64_t>(axis + rank_of(shape), 0) : axis;
  const int64_t run = element_count(shape, axis, rank_of(shape));
  shape[axis] *= std::ssize(parts);
  const Tensor joined(DType::kF32, shape);
  float* next = joined.elements<float>().data();
  for (std::span<const float> rest = weight.tensor.elements<float>(); !rest.empty(); rest = rest.subspan(run)) {
    for (const Part part : parts) {
      for (const float value : rest.first(run)) {
        const float high = is_split && std::isfinite(round_to(kTf32, value)) ? round_to(kTf32, value) : value;
        *next++ = part == Part::kHigh ? high : (high == value ? 0 : value - high);
      }
    }
  }
  return graph.weights.emplace_back(Weight{names_.fresh(weight.name + "_split"), joined}).name;
}

std::string Tf32Splitter::join_tensor(const std::string& tensor, bool is_split, const std::vector<Part>& parts,
                                      int64_t axis, Graph& graph) {
  std::string high = tensor;
  std::string rest;
  if (is_split) {
    for (const DType type : {DType::kF16, DType::kF32})
      high = add_node({"Cast", {high}, {}, {{"to", static_cast<int64_t>(type)}}}, tensor + "_high", graph);
    rest = add_node({"Sub", {tensor, high}, {}}, tensor + "_rest", graph);
  }
  Node concat{"Concat", {}, {}, {{"axis", axis}}};
  for (const Part part : parts) concat.inputs.push_back(part == Part::kHigh ? high : rest);
  return add_node(std::move(concat), tensor + "_split", graph);
}

void Tf32Splitter::split(const Node& original, Node& typed, std::array<bool, 2> factors, Graph& graph) {
  for (size_t factor = 0; factor < 2; ++factor) {
    // The product of the high parts, and then that of each rest with the other factor's high part.
    std::vector<Part> parts = {Part::kHigh};
    for (size_t each = 0; each < 2; ++each) {
      if (factors[each]) parts.push_back(each == factor ? Part::kRest : Part::kHigh);
    }
    std::string& input = typed.inputs[factor];
    const int64_t axis = summed_axis(original, factor);
    const Weight* weight = source_.weight(original.inputs[factor]);
    input = weight != nullptr ? join_weight(*weight, factors[factor], parts, axis, graph)
                              : join_tensor(input, factors[factor], parts, axis, graph);
    if (factor > 0 || groups_of(original) == 1) continue;
    const int64_t channels = source_.weight(original.inputs[1])->tensor.shape()[1];
    graph.weights.push_back(
        {names_.fresh(input + "_order"), regrouping(groups_of(original), channels, std::ssize(parts))});
    input = add_node({"Gather", {input, graph.weights.back().name}, {}, {{"axis", axis}}}, input + "_grouped", graph);
  }
}

}  // namespace halfwise
