// The `fix` command.
#pragma once

#include <filesystem>

#include "base/error.h"
#include "diagnose/cause.h"
#include "measure/job.h"
#include "rewrite/overrides.h"
#include "search/saved_plan.h"
#include "search/search.h"

namespace halfwise {

struct FixOptions {
  std::filesystem::path output;
  Target target;
  bool mixes_types = false;  // BF16 may stand in where FP16 lacks the range
  bool repairs = true;
  bool round_weights = false;
  std::optional<int64_t> opset;
  std::optional<double> margin;
  double headroom = 2;
  Overrides overrides;
  std::string max_shapes;
  std::filesystem::path observed;
  std::filesystem::path observed_model;  // that gave those outputs; by default the model in plain precision
  std::string check;
  std::optional<SavedPlan> plan;          // to apply, in place of a search
  std::optional<double> time_limit = {};  // in seconds
};

struct FixResult {
  enum class Outcome : uint8_t {
    kWritten,
    kNoPlanPasses,  // not even the safest, or not the one that was given
    kFp32FailsCheck,
    kPlansFailCheck,
  };
  /// Real times on the first sample, in seconds.
  struct Timing {
    double fp32 = 0;
    double plan = 0;
  };
  struct Rounding {
    size_t layers = 0;
    size_t candidates = 0;
    double error_left = 1;
  };

  Outcome outcome = Outcome::kWritten;
  /// What ended the search early. After Ctrl-C, `options.output` is a file beside the one that was asked for.
  std::optional<Cancelled::By> stopped;
  /// Of the graph that was written, on every sample; or of the last that was tried.
  Verdict verdict;
  FixOptions options;
  Precision precision = Precision::kFp16;
  std::vector<Finding> findings;  // why the plain precision fails

  SavedPlan plan;
  int64_t original_opset = 0;
  std::vector<Repair> rejected_repairs;
  std::optional<Rounding> rounding;
  size_t nodes = 0;                               // that could be 16-bit
  size_t half_nodes = 0;                          // that are
  size_t byte_nodes = 0;                          // among those, that read 8 bits
  size_t quantizable_nodes = 0;                   // that could
  std::map<std::string, Calibrator> calibrators;  // by quantized tensor
  size_t unreached_nodes = 0;                     // in branches that no sample took, and so left in FP32
  size_t casts = 0;

  size_t trials = 0;
  double margin = 1;
  std::optional<double> observed_ratio;  // the deployment's error over the emulated one
  std::optional<double> estimated_speedup;
  std::optional<Timing> timing;
  std::vector<TradeOff> trade_offs;
  /// The excess with TF32, and with FP16 sums on the worst sample. A run stops once it has failed.
  std::optional<double> with_tf32;
  std::optional<double> with_half_sums;
  size_t checks = 0;  // runs of the user's command
  std::vector<std::filesystem::path> weak_files;
  std::vector<std::string> warnings;

  [[nodiscard]] bool passed() const { return outcome == Outcome::kWritten; }
  /// Whether TF32 would fail the plan, or take more of its margin than another runtime may need.
  [[nodiscard]] bool needs_no_tf32() const { return with_tf32 > std::max(kAim, verdict.error_over_limit()); }
};

/// Writes the fastest mixed-precision model that it finds to pass on the samples with a margin.
FixResult fix(const JobOptions& job, const FixOptions& options);

}  // namespace halfwise
