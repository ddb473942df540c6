#include "search/latency_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "search/kernel_work.h"

namespace halfwise {
namespace {

using Place = GeneratedKernels::Place;

constexpr double kCastBytes = 2 + 4;

bool has_port(const std::vector<Port>& ports, const std::string& name) {
  return std::ranges::count(ports, name, &Port::name) > 0;
}

}  // namespace

LatencyModel::LatencyModel(const Model& model, Workload workload, LatencyOptions options)
    : model_(model),
      graph_(model.graph),
      workload_(std::move(workload)),
      options_(std::move(options)),
      costs_(options_.target, options_.use_tf32),
      unfused_share_(options_.target.runtime().unfused_share),
      placement_(generates_kernels() ? Placement() : place_nodes(model, workload_, options_.target)),
      generated_(generates_kernels() ? GeneratedKernels(graph_, workload_) : GeneratedKernels()) {
  if (options_.target.runtime().name != "halfwise") options_.rates = {};
  for (const Node* node : graph_.nodes()) times_[node->id()] = time_of(*node);
  if (!generates_kernels()) {
    for (const FusedChain& chain : find_fused_chains(graph_, workload_)) fuse(chain);
  }
  // Apart, the scores and the weights are each written and read, and one of the two in FP32.
  for (const std::vector<const Node*>& nodes : generated_.attention_blocks())
    blocks_.push_back({nodes, byte_seconds((1 - unfused_share_) * elements(nodes[0]->id()) * 2 * kCastBytes)});
  add_up();
}

std::vector<KernelWork> LatencyModel::kernels(const Node& node, const NodeRuns& run) const {
  std::vector<KernelWork> kernels = kernels_of(node, workload_.nodes.at(node.id()), run);
  if (!generates_kernels()) return kernels;
  std::erase_if(kernels, [](const KernelWork& kernel) { return kernel.kind == KernelClass::kBias; });
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const std::string& tensor : *tensors) {
      if (generated_.place_of(tensor) < Place::kAmongPointwise) continue;
      const TensorWork work = workload_.tensor(tensor);
      kernels[0].elements -=
          std::min((1 - unfused_share_) * work.elements / std::max(work.count, 1.0), kernels[0].elements);
    }
  }
  return kernels;
}

void LatencyModel::add_kernel(NodeTime& time, const KernelWork& kernel, double count) const {
  time.wide.add({costs_.gpu_seconds(kernel, false), costs_.host_seconds(kernel, false)}, count);
  time.half.add({costs_.gpu_seconds(kernel, true), costs_.host_seconds(kernel, true)}, count);
  const KernelCost& wide = costs_.of(kernel.kind, false);
  const KernelCost& half = costs_.of(kernel.kind, true);
  time.launches.add({std::min(wide.launch, half.launch), std::min(wide.host_launch, half.host_launch)}, count);
}

LatencyModel::NodeTime LatencyModel::time_of(const Node& node) const {
  NodeTime time;
  const std::string& id = node.id();
  const bool on_shapes = placement_.on_shapes.contains(id);
  if (workload_.work_of(&node) == nullptr && !on_shapes && !placement_.from_shapes.contains(id)) return time;
  for (const NodeRuns& run : workload_.nodes.at(id).runs) {
    for (const KernelWork& kernel : on_shapes ? std::vector<KernelWork>(1) : kernels(node, run)) {
      if (placement_.on_cpu.contains(id)) {
        // Neither side goes on meanwhile.
        const Time wait{KernelCosts::fallback_seconds(kernel), KernelCosts::fallback_seconds(kernel)};
        for (Time* part : {&time.wide, &time.half, &time.launches}) part->add(wait, run.count);
        continue;
      }
      add_kernel(time, kernel, run.count);
      // A view is copied into the caller's buffer. In another type than the caller's, the Cast does that.
      if (kernel.kind == KernelClass::kView && !generates_kernels() && has_port(model_.graph.outputs, id)) {
        const KernelWork copy{KernelClass::kElementwise, 2 * static_cast<double>(element_count(run.outputs[0]))};
        time.wide.add({costs_.gpu_seconds(copy, false), costs_.host_seconds(copy, false)}, run.count);
      }
    }
  }
  // It shares a launch with its reader, or as cast_seconds() has it, with a neighbour.
  const bool is_cast = generates_kernels() && is_conversion(graph_, node);
  if (is_cast || generated_.place_of(id) >= Place::kAmongPointwise) {
    const Time saved = time.launches;
    for (Time* part : {&time.wide, &time.half, &time.launches}) part->add(saved, is_cast ? -1 : unfused_share_ - 1);
  }
  return time;
}

/// The last node of the chain gets the time of the one kernel.
void LatencyModel::fuse(const FusedChain& chain) {
  const Node& last = *chain.nodes.back();
  NodeTime fused;
  for (const NodeRuns& run : workload_.nodes.at(last.id()).runs) {
    if (chain.kind != KernelClass::kView)
      add_kernel(fused, {chain.kind, 2 * static_cast<double>(element_count(run.outputs[0]))}, run.count);
  }
  Time lost;
  lost.add(fused.wide, -1);
  for (const Node* node : chain.nodes) lost.add(std::exchange(times_.at(node->id()), {}).wide);
  times_.at(last.id()) = fused;
  if (!chain.folded_into.empty()) unfusing_[chain.folded_into] = lost;
  for (const Node* node : chain.nodes) {
    if (node != &last) unfusing_[node->id()] = lost;
  }
}

bool LatencyModel::is_half_now(const Node& node) const {
  const auto holds_half = [&](const std::string& tensor) {
    const auto found = workload_.types.find(tensor);
    return found != workload_.types.end() && is_half(found->second);
  };
  const auto is_cast_up = [&](const std::string& tensor) {
    const Node* writer = graph_.writer(tensor);
    return writer != nullptr && writer->is("Cast") && holds_half(writer->inputs[0]);
  };
  return holds_half(node.id()) || (options_.target.runtime().has_wide_results && node.is_any({"MatMul", "Gemm"}) &&
                                   is_cast_up(node.inputs[0]) && is_cast_up(node.inputs[1]));
}

/// Where kernels are generated, a QDQ pair is not run as it stands: the kernel before it writes the codes, and the one
/// after it reads them.
double LatencyModel::seconds_as_typed(const Node& node) const {
  const double plain = node_seconds(node, is_half_now(node));
  if (!generates_kernels() || workload_.work_of(&node) == nullptr) return plain;
  if (node.is("QuantizeLinear")) {
    const std::string& tensor = node.inputs[0];
    return quantize_seconds(tensor) - (graph_.reads(tensor).size() == 1 ? unwritten_saving(tensor) : 0);
  }
  if (!node.is("Cast") && is_conversion(graph_, node)) return 0;
  const auto reads_codes = [&](size_t input) {
    const Node* writer = input < node.inputs.size() ? graph_.writer(node.inputs[input]) : nullptr;
    return writer != nullptr && writer->is("DequantizeLinear");
  };
  const bool is_quantized = workload_.is_matmul_or_conv(&node) ? reads_codes(0) && reads_codes(1)
                                                               : node.is("Add") && (reads_codes(0) || reads_codes(1));
  return is_quantized ? node_seconds(node, true) - quantized_saving(node, reads_codes(0) ? 0 : 1) : plain;
}

void LatencyModel::add_up() {
  constexpr double kStart = 9e-6;  // of a run, with the wait for its end
  Time total;
  for (const Node* node : graph_.nodes()) {
    const NodeTime& time = times_.at(node->id());
    total.add(is_half_now(*node) ? time.half : time.wide);
    all_multiply_adds_ += multiply_adds(*node);
  }
  // The two overlap, though not perfectly: the whole is near their 3-norm. The weights are its derivatives.
  if (!(options_.cuda_graph && allows_cuda_graph()) && total.host > 0) {
    const double whole = std::cbrt(std::pow(total.gpu, 3) + std::pow(total.host, 3));
    gpu_weight_ = std::pow(total.gpu / whole, 2);
    host_weight_ = std::pow(total.host / whole, 2);
  }
  model_seconds_ = kStart * workload_.samples;
  for (const Node* node : graph_.nodes())
    model_seconds_ += seconds_as_typed(*node) + seconds(times_.at(node->id()).launches);
  for (const Block& block : blocks_) {
    if (!std::ranges::all_of(block.nodes, [&](const Node* node) { return is_half_now(*node); }))
      model_seconds_ += block.seconds;
  }
}

bool LatencyModel::prefers_nhwc() const {
  constexpr double kLeastShare = 0.4;  // of the GPU's time
  double dense = 0;
  double all = 0;
  for (const Node* node : graph_.nodes()) {
    const NodeWork* work = workload_.work_of(node);
    if (work == nullptr) continue;
    const double gpu = times_.at(node->id()).wide.gpu;
    all += gpu;
    if (kernels_of(*node, *work, work->runs[0])[0].kind == KernelClass::kDenseConv) dense += gpu;
  }
  return has_fitted_costs(options_.target.runtime()) && dense > kLeastShare * all;
}

double LatencyModel::multiply_adds(const Node& node) const {
  double total = 0;
  if (!workload_.is_matmul_or_conv(&node)) return total;
  for (const NodeRuns& run : workload_.work_of(&node)->runs) total += run.count * run.multiply_adds;
  return total;
}

double LatencyModel::modelled_seconds(const Node& node, bool half) const {
  const NodeTime& time = times_.at(node.id());
  return std::max(seconds(half ? time.half : time.wide) - seconds(time.launches), 0.0);
}

double LatencyModel::node_seconds(const Node& node, bool half) const {
  const auto& rates = half ? options_.rates.half : options_.rates.wide;
  const auto rate = rates.empty() || !workload_.is_matmul_or_conv(&node) ? rates.end() : rates.find(node.label());
  return rate != rates.end() ? rate->second * multiply_adds(node) : modelled_seconds(node, half);
}

/// Whether it is there only when the model runs. What follows from weights is done at load.
bool LatencyModel::is_computed(const std::string& tensor) const {
  const Node* writer = graph_.writer(tensor);
  return workload_.tensor(tensor).count > 0 && (writer == nullptr || workload_.work_of(writer) != nullptr);
}

/// Of a kernel that reads and writes that many tensors of this one's size.
double LatencyModel::pass_seconds(KernelClass kind, const std::string& tensor, double operands, bool half) const {
  if (!is_computed(tensor)) return 0;
  const TensorWork work = workload_.tensor(tensor);
  const KernelWork kernel{kind, operands * work.elements / work.count};
  return work.count * seconds({costs_.gpu_seconds(kernel, half), costs_.host_seconds(kernel, half)});
}

/// Of one more kernel for the tensor, without its bytes.
double LatencyModel::launch_seconds(const std::string& tensor) const {
  return options_.rates.launch > 0 && is_computed(tensor) ? options_.rates.launch
                                                          : pass_seconds(KernelClass::kElementwise, tensor, 0, false);
}

double LatencyModel::cast_seconds(const std::string& tensor) const {
  if (!generates_kernels()) {
    const auto lost = unfusing_.find(tensor);
    return std::midpoint(pass_seconds(KernelClass::kElementwise, tensor, 2, false),
                         pass_seconds(KernelClass::kElementwise, tensor, 2, true)) +
           (lost == unfusing_.end() ? 0 : std::max(seconds(lost->second), 0.0));
  }
  // Unless it has been measured, such a runtime is taken to find a neighbour's launch for a Cast to share.
  const Place place = generated_.place_of(tensor);
  double share = unfused_share_;
  if (place == Place::kBetweenKernels) share = (1 + unfused_share_) / 2;  // a change of layout may be there to join
  if (place == Place::kInEpilogue) share = 2 - unfused_share_;            // and the tensor now goes through memory
  const bool is_kernel = place == Place::kBetweenKernels || place == Place::kInEpilogue;
  return byte_seconds(share * kCastBytes * elements(tensor)) + (is_kernel ? options_.rates.launch : 0);
}

double LatencyModel::wide_result_seconds(const Node& matmul) const {
  // Without a kernel for it, the factors are cast up again and the matmul is an FP32 one.
  if (!options_.target.runtime().has_wide_results) {
    return std::max(node_seconds(matmul, false) - node_seconds(matmul, true), 0.0) + cast_seconds(matmul.inputs[0]) +
           cast_seconds(matmul.inputs[1]);
  }
  // Not every version has that kernel. At more than a Cast's cost, it is chosen only for accuracy.
  const bool in_epilogue = generated_.place_of(matmul.id()) == Place::kInEpilogue;
  return 1.1 *
         (in_epilogue ? byte_seconds(unfused_share_ * kCastBytes * elements(matmul.id())) : cast_seconds(matmul.id()));
}

/// A Cast there and back, and a Sub.
double LatencyModel::remainder_seconds(const std::string& tensor) const {
  if (generates_kernels()) return byte_seconds(kCastBytes * elements(tensor)) + launch_seconds(tensor);
  return 2 * cast_seconds(tensor) + pass_seconds(KernelClass::kElementwise, tensor, 3, false);
}

double LatencyModel::split_seconds(const Node& matmul, size_t factor) const {
  const double second = node_seconds(matmul, true) + remainder_seconds(matmul.inputs[factor]);
  if (generates_kernels())
    return second + byte_seconds(kCastBytes * elements(matmul.id())) + launch_seconds(matmul.id());
  // The second result is 16-bit too, and is cast up to be added.
  return second + seconds(times_.at(matmul.id()).launches) + cast_seconds(matmul.id()) +
         pass_seconds(KernelClass::kElementwise, matmul.id(), 3, false);
}

double LatencyModel::tf32_split_seconds(const Node& node, size_t factor) const {
  if (!workload_.is_matmul_or_conv(&node)) return 0;
  NodeTime added;
  for (const NodeRuns& run : workload_.work_of(&node)->runs) {
    NodeRuns longer = run;
    longer.multiply_adds *= 2;
    if (node.is_any({"Conv", "ConvTranspose"})) {
      longer.inputs[0][1] *= 2;
      longer.inputs[1][node.is("Conv") ? 1 : 0] *= 2;
    } else if (node.op == "Attention") {
      longer.inputs[0].back() *= 2;
      longer.inputs[1][0] *= 2;
    }
    add_kernel(added, kernels(node, longer)[0], run.count);
    add_kernel(added, kernels(node, run)[0], -run.count);
  }
  double total = std::max(seconds(added.wide), 0.0) + remainder_seconds(node.inputs[factor]);
  for (const std::string& concatenated : {node.inputs[0], node.inputs[1]}) {
    total += generates_kernels() ? byte_seconds(is_computed(concatenated) ? 3 * 4 * elements(concatenated) : 0) +
                                       launch_seconds(concatenated)
                                 : pass_seconds(KernelClass::kMovement, concatenated, 4, false);
  }
  return total;
}

double LatencyModel::preference_for_half(const Node& node) const {
  // Of two plans that tie, the one with more in 16 bits has smaller weights, and gains more on a GPU without TF32.
  const double share =
      has_fitted_costs(options_.target.runtime()) ? 0 : multiply_adds(node) / std::max(all_multiply_adds_, 1.0);
  double saved_bytes = 0;
  for (const std::string& input : node.inputs) {
    const Weight* weight = graph_.weight(input);
    if (weight != nullptr && weight->tensor.dtype() == DType::kF32)
      saved_bytes += 2.0 * static_cast<double>(weight->tensor.size()) / static_cast<double>(graph_.reads(input).size());
  }
  return workload_.samples * costs_.download_seconds(saved_bytes) + kUnresolved * share * model_seconds_;
}

double LatencyModel::quantized_saving(const Node& node, size_t input) const {
  const bool multiplies = workload_.is_matmul_or_conv(&node);
  if (!generates_kernels()) {
    // Each DequantizeLinear is a kernel, that of the weights too, and the node stays as it was.
    double added = pass_seconds(KernelClass::kBroadcast, node.inputs[input], 2, true);
    for (const NodeRuns& run : multiplies ? workload_.work_of(&node)->runs : std::vector<NodeRuns>()) {
      const KernelWork weights{KernelClass::kBroadcast, 2 * kernels(node, run)[0].weights};
      added += run.count * seconds({costs_.gpu_seconds(weights, true), costs_.host_seconds(weights, true)});
    }
    return -added;
  }
  if (!multiplies) return byte_seconds(elements(node.inputs[input]));
  if (const auto rate = options_.rates.quantized.find(node.label()); rate != options_.rates.quantized.end())
    return node_seconds(node, true) - rate->second * multiply_adds(node);
  double saving = -byte_seconds(elements(node.id()));
  for (const NodeRuns& run : workload_.work_of(&node)->runs) {
    const KernelWork kernel = kernels_of(node, *workload_.work_of(&node), run)[0];
    const double arithmetic = kernel.multiply_adds * costs_.of(kernel.kind, true).multiply_add;
    const double gain =
        kernel.kind == KernelClass::kDepthwiseConv ? 0 : 1 - 1 / options_.target.gpu().quantized_speedup;
    saving += run.count * (byte_seconds(kernel.elements + kernel.weights) + gain * arithmetic);
  }
  return saving / modelled_seconds(node, true) * node_seconds(node, true);
}

double LatencyModel::quantize_seconds(const std::string& tensor) const {
  if (!generates_kernels()) return pass_seconds(KernelClass::kBroadcast, tensor, 2, true);
  // The kernel that computes the tensor writes the codes too. An input needs a kernel for them.
  return graph_.writer(tensor) != nullptr ? byte_seconds(elements(tensor))
                                          : byte_seconds(3 * elements(tensor)) + options_.rates.launch;
}

double LatencyModel::unwritten_saving(const std::string& tensor) const {
  return generates_kernels() && graph_.writer(tensor) != nullptr ? byte_seconds(2 * elements(tensor)) : 0;
}

}  // namespace halfwise
