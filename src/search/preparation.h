// From the user's model to the one that plans are made for.
#pragma once

#include "commands/fix.h"
#include "measure/reference.h"
#include "search/quantization_sensitivity.h"

namespace halfwise {

struct Prepared {
  Retyper retyper;
  std::vector<Repair> repairs;
  /// Those that were dropped because they changed the FP32 result.
  std::vector<Repair> rejected;
  std::set<std::string> forced;
  /// The saved plan, if one was given, with the user's overrides.
  std::optional<Plan> given;
  BytePrices byte_prices = {};
};

/// Throws InputError if the target cannot have what is asked for.
void check_target(const Job& job, const FixOptions& options, Precision precision);

/// Repairs the model, raises its opset and gives each node its 16-bit type and any 8-bit form. `digits` is as in
/// RepairOptions. With `repairs` off, the graph stays the user's. Nodes in `underflowing` are given BF16 if both types
/// are allowed.
Prepared prepare(Reference& reference, const FixOptions& options, Precision precision, bool repairs, bool digits,
                 const std::set<std::string>& underflowing);

}  // namespace halfwise
