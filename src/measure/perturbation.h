// The sensitivity, as backward_pass.h defines it, of any change to an operand.
#pragma once

#include "measure/output_importance.h"
#include "program/arithmetic.h"

namespace halfwise {

struct Perturbation {
  std::string node;  // its id, in the main graph
  size_t input = 0;
  std::function<Value(Value)> change;  // what the node would see in place of that operand
  Tensor shift = {};                   // if any, it is added to each channel of a product's result
  double sensitivity = 0;
  bool seen = false;  // as in Sensitivity
};

/// Sets the sensitivities, from about `runs` backward passes over the FP32 `model`. A sensitivity is NaN if the operand
/// reaches the outputs only through indices or decisions.
void measure_perturbations(const Session& session, const Model& model, std::vector<Perturbation>& perturbations,
                           const OutputImportance& importance, size_t runs);

/// What is left of `x` after QuantizeLinear and DequantizeLinear. With `clips` off, what lies beyond the codes stays as
/// it is.
Value through_codes(Value x, DType type, const Operand& scale, const Operand& zero = 0.0, bool clips = true);

}  // namespace halfwise
