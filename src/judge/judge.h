#pragma once

#include "judge/verdict.h"
#include "samples/feedback.h"

namespace halfwise {

/// Holds outputs against the reference's, by the user's tolerances and metrics.
class Judge {
 public:
  /// `reference` has the outputs `ports` for each of the samples `names`. `labels` is as Metrics takes it.
  /// Throws InputError if the criteria do not fit the outputs.
  Judge(const Criteria& criteria, std::vector<Port> ports, std::vector<std::string> names, Outputs reference,
        Recording labels, const Feedback& feedback = {});

  /// With the same tolerances, on some of the samples.
  [[nodiscard]] Judge subset(const std::vector<size_t>& samples) const;
  /// From here on it also judges this sample, which comes after all others. See DerivedErrors.
  void add_derived(std::string name, std::vector<Tensor> reference);

  [[nodiscard]] const Tolerance& tolerance(size_t output) const { return tolerances_[output]; }
  [[nodiscard]] bool has_metrics() const { return !metrics_.empty(); }
  [[nodiscard]] bool takes_logits(size_t output) const { return metrics_.takes_logits(output); }
  /// See Metrics::probe.
  [[nodiscard]] std::optional<Tensor> probe(size_t sample, size_t output, double size, std::mt19937_64& random) const;
  /// Whether single elements decide a verdict, and no mean or metric has a say.
  [[nodiscard]] bool is_elementwise() const;
  /// Whether a few elements can fail a verdict however good the rest are, as the worst one or a detection can.
  [[nodiscard]] bool heeds_outliers() const;
  /// Throws InputError if the reference has NaN, against which nothing can pass.
  void require_no_nan() const;
  /// Throws NotChecked if the tolerance is so wide that no verdict can be a pass.
  void require_real_tolerance() const;

  /// `outputs` are by sample, and in the reference's order. Those without a type are left out.
  [[nodiscard]] Verdict verdict(Coverage coverage, Outputs outputs) const;

  /// The same in steps, for a caller that may stop early. Metrics need every sample.
  [[nodiscard]] Verdict begin(Coverage coverage) const;
  void add_sample(Verdict& verdict, size_t sample, const std::vector<Tensor>& outputs) const;
  void add_metrics(Verdict& verdict, const Outputs& outputs) const;

 private:
  void choose_tolerances(const Criteria& criteria, const Feedback& feedback);

  /// What an output's verdict is worth.
  enum class Evidence : uint8_t {
    kChecked,
    kBlank,    // the reference is all zeros or empty
    kLoose,    // zeros would be within the tolerance
    kUnbound,  // so would any probability, by a tolerance that was meant for another output
    kAbsent,   // it was not saved
  };

  [[nodiscard]] Evidence evidence_of(size_t output, const Criteria& criteria) const;
  [[nodiscard]] std::optional<NotChecked> loose_tolerance(const std::vector<Evidence>& evidence) const;
  [[nodiscard]] Verdict begin(Coverage coverage, const std::vector<Evidence>& evidence) const;

  std::vector<Port> ports_;
  std::vector<std::string> names_;
  Outputs reference_;
  size_t given_ = names_.size();  // the other samples are derived
  Metrics metrics_;
  std::vector<Tolerance> tolerances_;
  std::vector<std::string> defaulted_;  // the outputs with a default tolerance that binds
  std::vector<Evidence> evidence_;
};

}  // namespace halfwise
