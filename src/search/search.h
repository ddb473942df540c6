#pragma once

#include <deque>
#include <optional>

#include "search/planner.h"
#include "search/quantization_sensitivity.h"

namespace halfwise {

struct SearchOptions {
  Constraints constraints = {};
  Numerics numerics = {};
  Target target = {};
  MeasuredRates rates = {};
  /// The factor by which the error must stay below the limit. By default it follows from the samples.
  std::optional<double> margin = {};
  /// How many times the emulated error the deployment is known to have.
  double deployment_factor = 1;
  size_t distinct_samples = 1;
  BytePrices byte_prices = {};
};

/// A plan that has been run on every sample.
struct Found {
  Plan plan;
  Verdict verdict;
  double speedup = 1;  // over FP32, by the costs
};

/// What the prices predict for another tolerance.
struct TradeOff {
  double tolerance = 1;  // times the user's
  double speedup = 1;
  double half_multiply_adds = 0;
  double quantized_multiply_adds = 0;
};

/// Prices say which plans are worth trying; only running them says which pass.
class Search {
 public:
  Search(Reference& reference, Retyper& retyper, SearchOptions options);

  /// The fastest plan that it finds to keep the margin; failing that, the safest, which may not pass.
  Found run();
  /// A plan with about half the error of the last one returned. Nothing if that was the safest.
  std::optional<Found> safer();

  /// For a search that was stopped: the fastest plan that has kept the margin on every sample.
  [[nodiscard]] std::optional<Found> so_far() const;

  [[nodiscard]] double margin() const;
  [[nodiscard]] std::vector<TradeOff> trade_offs() const;
  [[nodiscard]] size_t trials() const { return trials_.size(); }
  [[nodiscard]] const Sensitivities& sensitivities() const { return sensitivities_; }

 private:
  struct Trial {
    Candidate candidate;
    Plan plan;
    Verdict verdict;
    double error_over_limit = 0;  // that the margin is kept on
    bool taught = false;          // the prices have been corrected by it
    bool whole = false;           // every sample ran
  };

  Trial& attempt(const Candidate& candidate, double give_up_above, Outputs* keep = nullptr);
  [[nodiscard]] bool holds(const Trial& trial) const;
  [[nodiscard]] const Trial* best() const;
  [[nodiscard]] double slope_near(double price) const;
  [[nodiscard]] double next_price(size_t steps) const;
  void learn_from(Trial& trial, const Outputs& outputs);
  [[nodiscard]] Candidate next_candidate(size_t steps) const;
  [[nodiscard]] std::optional<Candidate> bolder_candidate() const;
  Found accept(const Candidate& candidate);
  [[nodiscard]] Found found_in(const Trial& trial) const;

  Reference& reference_;
  Retyper& retyper_;
  SearchOptions options_;
  SensitivityMeter meter_;
  Sensitivities sensitivities_;
  LatencyModel latency_;
  std::optional<Planner> planner_;
  std::deque<Trial> trials_;
  size_t lessons_ = 0;  // how many trials the prices have been corrected by
  Candidate accepted_;
};

}  // namespace halfwise
