// The `fix` command.
#pragma once

#include "search/fix_pipeline.h"

namespace halfwise {

struct FixResult : Selection {
  enum class Outcome : uint8_t {
    kPassed,
    kNoPlanPasses,  // not even the safest, or not the one that was given
    kFp32FailsCheck,
    kPlansFailCheck,
  };

  FixRequest request;
  Margin margin_basis;
  Outcome outcome = Outcome::kPassed;
  /// What ended the search early. After Ctrl-C, `output` is a file beside the one that was asked for.
  std::optional<Cancelled::By> cancelled;
  Model mixed;                             // without any ending; see Adaptation
  std::vector<InputSummary> build_inputs;  // as trtexec takes them
  std::filesystem::path output;            // empty if it is not written
  std::vector<std::filesystem::path> weak_files;

  SavedPlan saved;
  int64_t original_opset = 0;
  std::vector<Repair> rejected_repairs;
  size_t nodes = 0;                               // that could be 16-bit
  size_t quantized_nodes = 0;                     // among those of the plan, that read 8 bits
  size_t quantizable_nodes = 0;                   // that could
  std::map<std::string, Calibrator> calibrators;  // by quantized tensor
  size_t casts = 0;
  /// The error over the limit with TF32, and with FP16 sums on the worst sample. A run stops once it has failed.
  std::optional<double> with_tf32;
  std::optional<double> with_half_sums;
  size_t checks = 0;  // runs of the user's command
  std::vector<std::string> warnings;

  [[nodiscard]] bool passed() const { return outcome == Outcome::kPassed; }
  [[nodiscard]] std::string file_name() const { return output.empty() ? "mixed.onnx" : output.string(); }
  /// Whether TF32 would fail the plan, or take more of its margin than another runtime may need.
  [[nodiscard]] bool needs_no_tf32() const {
    if (builds > 0 && trtexec_failure.empty())
      return request.target.has_tf32() && !verdict.coverage.executor.numerics.tf32;
    return numerics.tf32 != request.numerics.tf32 || with_tf32 > std::max(kAim, verdict.error_over_limit());
  }
};

/// Finds the fastest mixed-precision model that passes on the samples with a margin, and writes it to any `output`.
FixResult fix(const Session& shared, const Options& options);

}  // namespace halfwise
