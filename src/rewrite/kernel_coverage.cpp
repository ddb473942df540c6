#include "rewrite/kernel_coverage.h"

#include <algorithm>

#include "base/lists.h"
#include "ops/types.h"
#include "rewrite/narrowable_ports.h"

namespace halfwise {
namespace {

/// The type that picks the node's kernel: that of its first float input, or else output. kUndefined if it has none.
DType kernel_type(const Node& node, const Types& types) {
  for (const auto* names : {&node.inputs, &node.outputs}) {
    for (const std::string& name : *names) {
      if (!name.empty() && widened(types.at(name)) == DType::kF32) return types.at(name);
    }
  }
  return DType::kUndefined;
}

/// upgrade() renames two operators.
std::string op_at(const Node& node, int64_t opset) {
  if (node.is("Upsample") && opset >= 10) return "Resize";
  return node.is("Scatter") && opset >= 11 ? "ScatterElements" : node.op;
}

}  // namespace

std::vector<std::string> find_lost_kernels(const Model& typed, const Target& target, int64_t own_opset) {
  const Types types = infer_types(typed);
  std::vector<std::string> lost;
  for_each_node(typed.graph, [&](const Node& node) {
    const DType type = kernel_type(node, types);
    if (type != DType::kUndefined && target.has_kernel(node.domain, node.op, own_opset, DType::kF32) &&
        !target.has_kernel(node.domain, node.op, typed.opset(), type))
      append_new(lost, node.op);
  });
  return lost;
}

int64_t newest_safe_opset(const Model& model, const Target& target, int64_t wanted) {
  const Types types = infer_types(model);
  for_each_node(model.graph, [&](const Node& node) {
    const auto has_kernel = [&](int64_t opset) {
      return target.has_kernel(node.domain, op_at(node, opset), opset, DType::kF32);
    };
    if (kernel_type(node, types) == DType::kUndefined || !has_kernel(model.opset())) return;
    for (int64_t opset = model.opset(); opset < wanted; ++opset) {
      if (!has_kernel(opset + 1)) wanted = opset;
    }
  });
  return wanted;
}

int64_t opset_with_half_kernels(const Model& model, const Target& target, DType half, int64_t newest) {
  const Narrowings narrowings = find_narrowings(model, infer_types(model), [half](const Node&) { return half; });
  const auto barred_at = [&](int64_t opset) {
    int count = 0;
    for_each_node(model.graph, [&](const Node& node) {
      count += narrowings.contains(node.id()) && !target.allows(node.domain, node.op, opset, half) ? 1 : 0;
    });
    return count;
  };
  int64_t best = model.opset();
  for (int64_t opset = best + 1; opset <= newest; ++opset) best = barred_at(opset) < barred_at(best) ? opset : best;
  return best;
}

}  // namespace halfwise
