// From a request to the plan that is to be written: repairs, the search or a saved plan, and the last checks.
#pragma once

#include "search/fitted_rounding.h"
#include "search/search.h"

namespace halfwise {

/// Real times on the first sample, in seconds.
struct Timing {
  double fp32 = 0;
  double plan = 0;
};

struct Selection {
  Plan plan;
  /// Of that plan, on every sample; or of the last that was tried.
  Verdict verdict;
  bool is_refused = false;  // the caller's own test fails on every plan
  double margin = 1;
  std::vector<Finding> findings;  // why the plain precision fails
  std::optional<FittedRounding> rounding;
  size_t trials = 0;
  size_t unreached_nodes = 0;  // in branches that no sample took, and so left in FP32
  std::optional<double> estimated_speedup;
  std::optional<Timing> timing;
  std::vector<TradeOff> trade_offs;
};

class FixPipeline {
 public:
  /// The caller's own test of a typed graph.
  using Acceptance = std::function<bool(const Model&)>;

  FixPipeline(Session& session, const FixRequest& request, Margin margin, Acceptance accepts);

  /// Prepares the model, and searches unless the request has a plan. May be cancelled.
  void search();
  /// After that was cancelled: falls back on the fastest plan that had passed. False if there is none.
  bool keep_best_so_far();
  /// After either. The plan is for prepared(), which this may change.
  Selection select();

  [[nodiscard]] Prepared& prepared() { return *prepared_; }

 private:
  void diagnose_and_prepare();
  void apply_saved();
  void settle();
  [[nodiscard]] bool is_accepted(const Plan& plan);
  /// Whether times can be measured: the target is our own engine, on the GPU that is here.
  [[nodiscard]] bool can_time() const;
  void time(const Plan& plan);

  Session& session_;
  const FixRequest& request_;
  Margin margin_;
  Acceptance accepts_;
  BackendExecutor executor_;
  Diagnosis diagnosis_;
  std::optional<Prepared> prepared_;
  std::optional<Search> search_;
  std::optional<Found> found_;  // nothing if every plan is refused
  Selection selection_;
};

}  // namespace halfwise
