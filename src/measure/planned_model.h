#pragma once

#include <set>
#include <string>

#include "measure/plain_precision.h"

namespace halfwise {

/// The ids of the nodes, and the names of the 16-bit inputs and outputs, that are to be FP32 after all.
using KeptFp32 = std::set<std::string>;

/// A run that is to be explained, as an FP32 model and a plan, so that any part of it can be put back into FP32.
struct PlannedModel {
  std::string label;
  Retyper retyper;
  Plan plan;
  Numerics numerics;
  /// The Identity nodes that stand for the Casts between float types of a model that was already mixed.
  std::set<std::string> casts = {};

  [[nodiscard]] Plan plan_with(const KeptFp32& kept) const;
  [[nodiscard]] Model model_with(const KeptFp32& kept);

  [[nodiscard]] bool reads_half(const Plan& of, const Node& node, size_t input) const;
  [[nodiscard]] bool writes_half(const Plan& of, const Node& node, size_t output) const;
};

/// `model`, of which `wide` is the widened form,  in plain precision.
PlannedModel plain_planned(const Model& model, const Model& wide, const PlainPrecision& plain, Numerics numerics);

/// A model in its own types. Its weights get their digits back from the same-named ones of `original`, wherever
/// rounding those gives its own.
PlannedModel typed_planned(std::string label, const Model& file, const Model& original, Numerics numerics);

}  // namespace halfwise
