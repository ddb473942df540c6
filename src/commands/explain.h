// The `explain` command.
#pragma once

#include <filesystem>
#include <optional>

#include "diagnose/deployment.h"
#include "diagnose/diagnosis.h"
#include "diagnose/headroom.h"
#include "diagnose/repro.h"

namespace halfwise {

/// Each path may be empty.
struct ExplainOptions {
  std::filesystem::path other;
  std::filesystem::path observed;
  std::filesystem::path observed_inputs;
  std::filesystem::path repro;
  std::string check;  // the command to shrink the model under
};

struct Explanation {
  std::string subject;  // what was explained: "plain FP16", a file, or the deployment
  std::string format;   // the 16-bit format that the weights and the headroom are held against
  Verdict verdict;
  Diagnosis diagnosis = {};
  std::vector<WeightRisk> weights = {};
  Headroom headroom = {};
  std::optional<Observation> observation = {};
  std::optional<Repro> repro = {};
  bool is_quantized = false;
};

/// Explains a deployment's outputs, if they are given; or else `other` or a model with 16-bit types as it is typed;
/// or else the model in plain precision.
Explanation explain(const JobOptions& options, const ExplainOptions& paths);

}  // namespace halfwise
