// Losses, which models that score their inputs end in.
#include "ops/operators.h"

namespace halfwise {
namespace {

Value negative_log_likelihood(const Call& call, Value logarithms) {
  Value labels = call[1];
  Value counted = filled(call.builder(), 1, DType::kBool, labels.shape());
  if (const auto* ignored = call.node().find<int64_t>("ignore_index")) {
    counted = logical_not(equal(labels, call.builder().constant(Tensor::of_ints({*ignored}, {}))));
    labels = select(counted, labels, 0.0);
  }
  const Value weights = select(counted, call.optional(2) ? Operand(gather(call[2], 0, labels)) : Operand(1.0), 0.0);
  const Value losses =
      select(counted, -squeeze(gather_elements(logarithms, unsqueeze(labels, 1), 1), 1) * weights, 0.0);
  const std::string reduction = call.text("reduction", "mean");
  if (reduction == "none") return losses;
  if (reduction != "sum" && reduction != "mean") throw call.unknown("reduction");
  const Value total = reduce_all(Scalar::kAdd, losses);
  return reduction == "sum" ? total : total / reduce_all(Scalar::kAdd, weights);
}

Values cross_entropy(const Call& call) {
  const Value logarithms = log_softmax(call[0], {1});
  return {negative_log_likelihood(call, logarithms), logarithms};
}

}  // namespace

void add_losses(Operators& ops) {
  ops.add("NegativeLogLikelihoodLoss", [](const Call& c) { return negative_log_likelihood(c, c[0]); });
  ops.add("SoftmaxCrossEntropyLoss", cross_entropy);
}

}  // namespace halfwise
