// "Is it precision at all?": what explains the outputs of the user's own deployment.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/cause.h"
#include "halfwise/precision.h"
#include "measure/session.h"

namespace halfwise {

struct Observation {
  struct Hypothesis {
    std::string name;
    /// For a precision, its RMS error over the deployment's. For a mistake, the share of the error that it leaves.
    double measure = 0;
    bool is_precision = false;
    bool fits = false;
  };

  Verdict verdict;  // of the deployment's outputs
  std::vector<Hypothesis> tried;
  std::string explanation;  // the name of the one that fits best; empty if none does

  /// Set if a precision explains it, whose causes are then the deployment's.
  std::optional<Precision> precision;
  bool half_sums = false;
  /// Otherwise these are.
  Finding causes;
};

/// `outputs` and `inputs` are as `run --save-outputs` writes them: one .npz for each sample. Either may be empty.
/// Without outputs, the verdict is on FP32 run from the deployment's inputs. `deployed` is the file that it runs,
/// and `styles`, if set, is how its runtime rounds.
Observation explain_observed(Session& session, const Model& deployed, const Data& outputs, const Data& inputs,
                             const KernelStyles* styles);

}  // namespace halfwise
