#include "judge/verdict.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "rewrite/retype.h"

namespace halfwise {

double Verdict::error_over_limit() const {
  double largest = worst().error_over_limit;
  for (const MetricScore& metric : metrics) largest = std::max(largest, metric.error_over_limit);
  return largest;
}

void Verdict::require_evidence() const {
  if (coverage.is_blank && passed())
    throw InputError(
        "the reference is all zeros or empty, in every output and on every sample, so a pass would prove nothing; give "
        "samples on which the model finds something, and check how they are scaled");
}

std::vector<size_t> Verdict::worst_samples() const {
  std::vector<size_t> order(by_sample.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [this](size_t sample) { return by_sample[sample]; });
  return order;
}

double Verdict::spread() const {
  double squares = 0;
  for (const OutputError& output : outputs) squares += output.squares_over_limit;
  return std::sqrt(squares);
}

void Shares::add(const Lowering& lowering) {
  std::unordered_set<std::string> dequantized;
  for (const Visit& visit : lowering.visits()) {
    const Node& node = *visit.node;
    if (node.is("DequantizeLinear") || (node.is_any({"Transpose", "Reshape"}) && dequantized.contains(node.inputs[0])))
      dequantized.insert(node.id());
    if (node.is_any({"Cast", "DequantizeLinear"}) || !node.subgraphs().empty()) continue;
    const auto count = static_cast<double>(lowering.builder().multiply_adds(visit.begin, visit.end));
    multiply_adds += count;
    const bool half_factors = has_factors(node) && is_half(visit.inputs[0].dtype()) && is_half(visit.inputs[1].dtype());
    if (count > 0 && node.inputs.size() > 1 &&
        (size_of(visit.inputs[0].dtype()) == 1 ||
         (dequantized.contains(node.inputs[0]) && dequantized.contains(node.inputs[1])))) {
      quantized_multiply_adds += count;
    } else if (count > 0 && (half_factors || is_half(lowering.types().at(node.inputs[0])))) {
      half_multiply_adds += count;
    }
    if (!visit.outputs[0]) continue;
    const DType type = lowering.types().at(node.outputs[0]);
    if (widened(type) == DType::kF32) elements += static_cast<double>(visit.outputs[0].size());
    if (is_half(type)) half_elements += static_cast<double>(visit.outputs[0].size());
  }
}

}  // namespace halfwise
