#include "executors/precision_shares.h"

namespace halfwise {

void PrecisionShares::add(const Lowering& lowering) {
  std::unordered_set<std::string> dequantized;
  for (const Visit& visit : lowering.visits()) {
    const Node& node = *visit.node;
    if (node.is("DequantizeLinear") || (node.is_any({"Transpose", "Reshape"}) && dequantized.contains(node.inputs[0])))
      dequantized.insert(node.id());
    if (node.is_any({"Cast", "DequantizeLinear"}) || !node.subgraphs().empty()) continue;
    const auto count = static_cast<double>(lowering.builder().multiply_adds(visit.begin, visit.end));
    multiply_adds += count;
    const bool half_factors =
        node.is_any({"MatMul", "Gemm"}) && is_half(visit.inputs[0].dtype()) && is_half(visit.inputs[1].dtype());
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
