// From a request to the plan that is to be written: repairs, the search or a saved plan, and the last checks.
#pragma once

#include "search/derived_checks.h"
#include "search/search.h"
#include "search/trial_builds.h"
#include "search/weight_search.h"

namespace halfwise {

/// Real times on the first sample, in seconds.
struct Timing {
  double original = 0;
  double plan = 0;
  std::string runtime;
};

/// What a plan was run on beside the user's samples.
struct DerivedCoverage {
  std::vector<std::string> kinds;  // of those that the search used
  size_t held_out = 0;
  double error_over_limit = 0;
};

struct Selection {
  Plan plan;
  /// Of that plan, on every sample; or of the last that was tried. The real runtime's, if there is one.
  Verdict verdict;
  Numerics numerics;         // that it is planned for: the request's, but without TF32 if no plan holds with it
  bool is_refused = false;   // the caller's own test fails on every plan
  bool is_original = false;  // there is nothing to gain, so it is the user's own graph
  /// If the plan gains nothing, and was taken because the user's graph fails: that one's error over the limit.
  std::optional<double> original_error;
  double margin = 1;
  std::vector<Finding> findings;  // why the plain precision fails
  std::optional<FittedRounding> rounding;
  std::optional<WeightChoice> weights;
  size_t trials = 0;
  size_t unreached_nodes = 0;  // in branches that no sample took, and so left in FP32
  std::optional<SpeedEstimate> speed;
  std::optional<Timing> timing;
  std::vector<TradeOff> trade_offs;
  DerivedCoverage derived;
  /// If the saved plan failed only in this case, and more of it was made FP32: "with FP16 sums".
  std::optional<std::string> mended_for;
  size_t builds = 0;            // by trtexec
  std::string trtexec_failure;  // what it said, if it built neither a plan nor the original
  std::set<std::string>
      suspects;                // the nodes that are FP32 because it computes them, or their like, wrongly in 16 bits
  size_t unbounded_nodes = 0;  // that are FP32 because their numbers grow with a size or a position
  std::optional<std::string> narrow_unbounded;  // one that the user's plan or flags have in 16 bits all the same
};

class FixPipeline {
 public:
  /// The caller's own test of a typed graph.
  using Acceptance = std::function<bool(const Model&)>;

  /// `given` must outlive it.
  FixPipeline(Session& given, const FixRequest& request, Margin margin, Acceptance accepts);

  /// Prepares the model, and searches unless the request has a plan. May be cancelled.
  void search();
  /// After that was cancelled: falls back on the fastest plan that had passed. False if there is none.
  bool keep_best_so_far();
  /// After either. The plan is for prepared(), which this may change.
  Selection select();

  [[nodiscard]] Prepared& prepared() { return *prepared_; }
  /// The graph of the selection.
  [[nodiscard]] Model typed();

 private:
  void diagnose_and_prepare();
  void search_in_emulation();
  void search_once();
  void prepare_model();
  bool unfuse_sensitive_attention();
  void end_search();
  void prepare_again();
  void check_saved();
  void describe_coverage();
  void pick_on_runtime();
  void search_until_held_out();
  void find_accepted();

  // In fix_pipeline_weights.cpp.
  void choose_weight_bits();

  // In fix_pipeline_builds.cpp.
  void check_on_trtexec();
  bool build(Found found);
  void build_original();
  void recover_on_trtexec();

  void settle();
  [[nodiscard]] bool gains() const;
  Prepared prepare_original();
  void fall_back_on_original();

  /// On the real runtime if there is one, and else in emulation.
  Verdict judge(const Model& typed, const std::string& label);
  [[nodiscard]] bool holds(const Verdict& verdict) const;
  [[nodiscard]] bool nearly_holds(const Verdict& verdict) const;
  [[nodiscard]] bool holds_with_either_sums(const Model& typed);
  /// Runs a plan on the variations of this round, once.
  const HeldOutCheck& held_out(const Plan& plan);
  /// Whether a plan that passes also holds where the search did not try it: with other sums, and on those variations.
  [[nodiscard]] bool is_robust(const Plan& plan);
  /// Turns TF32 off from here on, if `verdict` does not hold and that is why. Returns whether it did.
  bool give_up_tf32(const Model& typed, const Verdict& verdict);
  [[nodiscard]] bool is_accepted(const Plan& plan);
  /// Nothing unless the target itself runs here, on the GPU that the user means.
  std::optional<Timing> time(const Model& typed);

  Session& given_;
  Session session_;  // with the derived samples
  FixRequest request_;
  Margin margin_;
  Acceptance accepts_;
  std::optional<BackendExecutor> emulator_;
  std::unique_ptr<Executor> runtime_;
  std::optional<TrialBuilds> trtexec_;
  std::optional<TrialBuilds::Result> built_original_;
  std::optional<TrialBuilds::Result> last_built_;
  std::optional<Found> last_plan_;   // that was built
  std::optional<Found> best_built_;  // the fastest plan that holds there
  std::optional<double> original_seconds_;
  Diagnosis diagnosis_;
  bool saves_digits_ = true;  // as in RepairOptions
  std::optional<Prepared> prepared_;
  std::optional<Search> search_;
  size_t round_ = 0;  // how often failing variations have joined the search
  size_t more_blends_ = 0;
  std::map<Plan, HeldOutCheck> held_out_;
  std::optional<Found> found_;   // nothing if every plan is refused
  std::optional<Model> packed_;  // that plan's graph, if it has weights of few bits

  Selection selection_;
};

}  // namespace halfwise
