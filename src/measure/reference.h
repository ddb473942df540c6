#pragma once

#include <limits>
#include <string>
#include <vector>

#include "measure/job.h"
#include "runtime/runner.h"

namespace halfwise {

/// The outputs that define every error: those of the user's graph, widened but not rewritten, on the CPU, without TF32.
class Reference {
 public:
  /// Runs the job's samples, and then `more`, which have no labels.
  explicit Reference(const Job& job, const std::vector<Sample>& more = {});

  /// The same reference, with the same tolerances, on some of its samples.
  [[nodiscard]] Reference subset(const std::vector<size_t>& samples) const;
  [[nodiscard]] const std::vector<Sample>& samples() const { return samples_; }

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const std::vector<Tensor>& outputs(size_t sample) const { return outputs_[sample]; }
  [[nodiscard]] const Tolerance& tolerance(size_t output) const { return tolerances_[output]; }

  struct Trial {
    std::string label = {};  // for progress
    Numerics numerics = {};
    /// Once the excess passes this, the remaining samples are skipped, and the verdict covers only those that ran.
    double give_up_above = std::numeric_limits<double>::infinity();
    /// Likewise, and both must be passed, unless the excess is infinite.
    double give_up_above_spread = 0;
    /// If set, receives the outputs, by sample.
    Outputs* keep = nullptr;
  };

  /// Runs a typed graph on the chosen device. Its inputs and outputs are matched to the reference's by name.
  Verdict judge(Model typed, const Trial& trial);

  /// Judges outputs from elsewhere, given by sample and in the reference's order. Those without a type are left out.
  [[nodiscard]] Verdict judge(const Outputs& outputs) const;

  /// Whether single elements decide a verdict, and no mean or metric has a say.
  [[nodiscard]] bool is_elementwise() const;

  /// Throws InputError if the reference has NaN, against which nothing can pass.
  void require_no_nan() const;

  /// Runs some samples again, and cautions in every later verdict if FP32 itself is too noisy for the tolerance.
  void check_noise();

 private:
  void choose_tolerances();
  void check_blanks();
  [[nodiscard]] Verdict empty_verdict(Numerics numerics) const;
  void add_sample(Verdict& verdict, size_t sample, const std::vector<Tensor>& outputs,
                  std::vector<double>& sizes) const;
  void add_metrics(Verdict& verdict, const Outputs& outputs, const std::vector<double>& sizes) const;

  const Job& job_;
  Model model_;
  std::vector<Sample> samples_;
  Coverage coverage_;
  Outputs outputs_;
  Metrics metrics_;
  std::vector<Tolerance> tolerances_;
  std::vector<std::string> defaulted_;  // the outputs with a default tolerance that binds
  std::vector<size_t> order_;           // of the samples: those that ended a trial come first
};

/// Runs one sample, and names it in any error.
std::vector<Tensor> run_sample(Runner& runner, const Sample& sample);

}  // namespace halfwise
