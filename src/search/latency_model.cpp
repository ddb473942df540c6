#include "search/latency_model.h"

namespace halfwise {
namespace {

constexpr double kCastBytes = 2 + 4;

/// The part of a data sheet's rate of arithmetic that a product reaches, as measured with cuDNN on an H200. Few filters
/// leave most of a kernel's tile empty.
double efficiency(double filters) { return 0.65 * std::clamp(filters / 56, 0.25, 1.0); }

}  // namespace

LatencyModel::LatencyModel(const Graph& graph, const Sensitivities& sensitivities, const Target& target,
                           MeasuredRates rates)
    : graph_(graph),
      sensitivities_(sensitivities),
      gpu_(target.gpu()),
      unfused_share_(target.runtime().unfused_share),
      rates_(std::move(rates)) {
  for (const Node* node : graph_.nodes()) place(*node);
  for (const Node* node : graph_.nodes()) {
    if (node->is("Softmax")) find_attention(*node);
  }
}

const NodeSensitivity* LatencyModel::work_of(const Node* node) const {
  const auto found = node == nullptr ? sensitivities_.nodes.end() : sensitivities_.nodes.find(node->id());
  return found == sensitivities_.nodes.end() || found->second.is_static ? nullptr : &found->second;
}

bool LatencyModel::is_pointwise(const Node* node) const {
  const NodeSensitivity* work = work_of(node);
  return work != nullptr && work->is_pointwise && work->elements_moved > 0;
}

bool LatencyModel::is_matmul_or_conv(const Node* node) const {
  return work_of(node) != nullptr && work_of(node)->multiply_adds > 0;
}

double LatencyModel::elements(const std::string& tensor) const {
  const auto found = sensitivities_.ranges.find(tensor);
  return found == sensitivities_.ranges.end() ? 0 : found->second.elements;
}

LatencyModel::Place LatencyModel::place_of(const std::string& tensor) const {
  const auto found = places_.find(tensor);
  return found == places_.end() ? Place::kBetweenKernels : found->second;
}

void LatencyModel::place(const Node& writer) {
  constexpr int kLongestEpilogue = 3;  // a bias, a residual and an activation
  const std::string& tensor = writer.id();
  std::vector<const Node*> readers;
  for (const GraphIndex::Read& read : graph_.reads(tensor)) {
    if (!read.node->is_any({"Shape", "Size"})) readers.push_back(read.node);
  }
  int depth = is_matmul_or_conv(&writer) ? 0 : kLongestEpilogue + 1;
  for (const std::string& input : writer.inputs) {
    if (place_of(input) == Place::kInEpilogue) depth = std::min(depth, epilogue_depths_.at(input) + 1);
  }
  epilogue_depths_[tensor] = depth;
  const bool into_pointwise = !readers.empty() && std::ranges::all_of(readers, [&](const Node* reader) {
    return is_pointwise(reader) && elements(reader->id()) == elements(tensor);
  });
  const bool from_pointwise = is_pointwise(&writer) && depth > kLongestEpilogue;
  if (into_pointwise && readers.size() == 1 && depth < kLongestEpilogue) {
    places_[tensor] = Place::kInEpilogue;
  } else if (into_pointwise && is_pointwise(&writer)) {
    places_[tensor] = Place::kAmongPointwise;
  } else if (into_pointwise || from_pointwise) {
    places_[tensor] = Place::kBesidePointwise;
  }
}

void LatencyModel::find_attention(const Node& softmax) {
  constexpr size_t kLongest = 10;
  Block block{{&softmax}};
  const auto is_scores = [&](const std::string& tensor) {
    return elements(tensor) == elements(softmax.id()) && graph_.reads(tensor).size() == 1;
  };
  while (!is_matmul_or_conv(block.nodes.front()) && block.nodes.size() < kLongest) {
    const std::vector<std::string>& inputs = block.nodes.front()->inputs;
    const auto scores = std::ranges::find_if(inputs, is_scores);
    const Node* writer = scores == inputs.end() ? nullptr : graph_.writer(*scores);
    if (!is_matmul_or_conv(writer) && (work_of(writer) == nullptr || !work_of(writer)->is_pointwise)) return;
    block.nodes.insert(block.nodes.begin(), writer);
  }
  while (!is_matmul_or_conv(block.nodes.back()) && block.nodes.size() < kLongest) {
    const Node* reader = is_scores(block.nodes.back()->id()) ? graph_.reads(block.nodes.back()->id())[0].node : nullptr;
    if (!is_matmul_or_conv(reader) && (work_of(reader) == nullptr || !work_of(reader)->is_pointwise)) return;
    block.nodes.push_back(reader);
  }
  if (!is_matmul_or_conv(block.nodes.front()) || !is_matmul_or_conv(block.nodes.back())) return;
  for (size_t index = 0; index + 1 < block.nodes.size(); ++index)
    places_[block.nodes[index]->id()] = Place::kInAttention;
  // Apart, the scores and the weights are each written and read, and one of the two in FP32.
  block.seconds = byte_seconds((1 - unfused_share_) * elements(softmax.id()) * 2 * kCastBytes);
  blocks_.push_back(std::move(block));
}

double LatencyModel::node_seconds(const Node& node, bool half) const {
  const NodeSensitivity& work = sensitivities_.nodes.at(node.id());
  const auto& rates = half ? rates_.half : rates_.wide;
  if (const auto rate = rates.find(node.label()); rate != rates.end()) return rate->second * work.multiply_adds;
  return estimated_seconds(node, half);
}

double LatencyModel::estimated_seconds(const Node& node, bool half) const {
  const NodeSensitivity& work = sensitivities_.nodes.at(node.id());
  double moved = work.elements_moved;
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const std::string& tensor : *tensors)
      moved -= place_of(tensor) >= Place::kAmongPointwise ? (1 - unfused_share_) * elements(tensor) : 0;
  }
  return byte_seconds(std::max(moved, 0.0) * (half ? 2 : 4)) +
         work.multiply_adds / efficiency(work.filters) /
             (half ? gpu_.half_multiply_adds_per_second : gpu_.wide_multiply_adds_per_second);
}

double LatencyModel::quantized_saving(const Node& node, size_t input) const {
  const NodeSensitivity& work = sensitivities_.nodes.at(node.id());
  if (!is_matmul_or_conv(&node)) return byte_seconds(elements(node.inputs[input]));
  if (const auto rate = rates_.quantized.find(node.label()); rate != rates_.quantized.end())
    return node_seconds(node, true) - rate->second * work.multiply_adds;
  const double arithmetic = work.multiply_adds / efficiency(work.filters) / gpu_.half_multiply_adds_per_second;
  const double saving =
      byte_seconds(work.elements_moved - elements(node.id())) + arithmetic * (1 - 1 / gpu_.quantized_speedup);
  return saving / estimated_seconds(node, true) * node_seconds(node, true);
}

double LatencyModel::quantize_seconds(const std::string& tensor) const {
  // The kernel that computes the tensor writes the codes too. An input needs a kernel for them.
  return graph_.writer(tensor) != nullptr ? byte_seconds(elements(tensor))
                                          : byte_seconds(3 * elements(tensor)) + rates_.launch;
}

double LatencyModel::unwritten_saving(const std::string& tensor) const {
  return graph_.writer(tensor) != nullptr ? byte_seconds(2 * elements(tensor)) : 0;
}

double LatencyModel::cast_seconds(const std::string& tensor) const {
  const Place place = place_of(tensor);
  double share = unfused_share_;
  if (place == Place::kBetweenKernels) share = (1 + unfused_share_) / 2;  // a change of layout may be there to join
  if (place == Place::kInEpilogue) share = 2 - unfused_share_;            // and the tensor now goes through memory
  const bool is_kernel = place == Place::kBetweenKernels || place == Place::kInEpilogue || unfused_share_ == 1;
  return byte_seconds(share * kCastBytes * elements(tensor)) + (is_kernel ? rates_.launch : 0);
}

double LatencyModel::wide_result_seconds(const Node& product) const {
  // Not every runtime has a kernel for it. At more than a Cast's cost, it is chosen only for accuracy.
  const bool in_epilogue = place_of(product.id()) == Place::kInEpilogue;
  return 1.1 * (in_epilogue ? byte_seconds(unfused_share_ * kCastBytes * elements(product.id()))
                            : cast_seconds(product.id()));
}

double LatencyModel::split_seconds(const Node& product, size_t factor) const {
  // The remainder is read and written in one pass, and the second result is written and read in FP32.
  return node_seconds(product, true) + 2 * rates_.launch +
         byte_seconds(kCastBytes * (elements(product.inputs[factor]) + elements(product.id())));
}

}  // namespace halfwise
