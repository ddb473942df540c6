// From the user's model to the one that plans are made for.
#pragma once

#include "measure/quantization_sensitivity.h"
#include "measure/session.h"
#include "measure/unbounded_values.h"
#include "search/fitted_rounding.h"
#include "search/request.h"

namespace halfwise {

struct Prepared {
  Retyper retyper;
  std::vector<Repair> repairs;
  /// Those that were dropped because they changed the FP32 result.
  std::vector<Repair> rejected;
  std::set<std::string> forced;
  /// The saved plan, if one was given, with the user's overrides.
  std::optional<Plan> given;
  QuantizationSensitivities quantization = {};
  std::optional<Calibrator> calibrator = {};  // if all tensors have the same
  std::optional<FittedRounding> rounding = {};
  UnboundedValues unbounded = {};
};

/// Repairs the model, raises its opset and gives each node its 16-bit type and any 8-bit form. `digits` is as in
/// RepairOptions. Nodes in `underflowing` are given BF16 if both types are allowed.
Prepared prepare(Session& session, const FixRequest& request, bool digits, const std::set<std::string>& underflowing);

}  // namespace halfwise
