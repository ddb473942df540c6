#include "search/fix.h"

#include <cmath>

#include "compare/compare.h"
#include "graph/onnx_file.h"
#include "search/planner.h"

namespace halfwise {
namespace {

/// A GPU's worst element has been measured at up to 1.43 times the emulated one, since it sums in another order.
constexpr double kAim = 0.7;
constexpr double kHeadroom = 2;
constexpr size_t kMostTrials = 12;

/// Finds, by running them, the fastest of `rungs` that meets the aim. The last rung is FP32, and is taken on trust.
class Climb {
 public:
  Climb(Reference& reference, Retyper& retyper, const std::vector<Candidate>& rungs)
      : reference_(reference), retyper_(retyper), rungs_(rungs), passing_(rungs.size() - 1) {}

  const Candidate& run() {
    for (size_t next = 0; untried_ < passing_ && trials_ < kMostTrials && worth_going_on();) {
      const std::string label = fmt::format("trial {} ({} nodes in 16 bits)", ++trials_, rungs_[next].plan.size());
      const double excess = reference_.judge(retyper_.apply(rungs_[next].plan), {label, {}, kAim}).excess();
      if (getenv("HW_DEBUG"))
        fmt::print(stderr, "rung {}/{} nodes {} time {:.3f} sqrtprice {:.3g} excess {:.3g}\n", next, rungs_.size(),
                   rungs_[next].plan.size(), rungs_[next].seconds / rungs_.back().seconds,
                   std::sqrt(rungs_[next].price), excess);
      if (excess <= kAim) {
        passing_ = next;
      } else {
        untried_ = next + 1;
      }
      next = guess(next, excess);
    }
    return rungs_[passing_];
  }

  [[nodiscard]] size_t trials() const { return trials_; }

 private:
  [[nodiscard]] bool worth_going_on() const {
    return trials_ == 0 || rungs_[passing_].seconds > 1.005 * rungs_[untried_].seconds;
  }

  /// The error goes with the root of the price, so the last trial says where the aim lies. Where it does not, as with
  /// a decision that flips, bisection takes over.
  [[nodiscard]] size_t guess(size_t tried, double excess) const {
    if (untried_ >= passing_) return passing_;
    if (!std::isfinite(excess) || excess == 0 || trials_ >= 4) return (untried_ + passing_) / 2;
    const double affordable = rungs_[tried].price * (kAim / excess) * (kAim / excess);
    size_t rung = untried_;
    while (rung + 1 < passing_ && rungs_[rung].price > affordable) ++rung;
    return rung;
  }

  Reference& reference_;
  Retyper& retyper_;
  const std::vector<Candidate>& rungs_;
  size_t untried_ = 0;  // the first rung not known to fail
  size_t passing_;
  size_t trials_ = 0;
};

}  // namespace

FixResult fix(const JobOptions& options, const std::filesystem::path& path) {
  const Precision precision = options.precision.value_or(Precision::kFp16);
  if (precision == Precision::kTf32) {
    throw InputError(
        "TF32 is a setting of the runtime, not a type that a file can have; use `halfwise compare "
        "--precision tf32` to test it, or fix for fp16 or bf16");
  }
  check_destination(options, path);
  const Job job(options);
  Reference reference(job);
  reference.require_no_nan();
  Retyper retyper(reference.model(), job.model.graph, dtype_of(precision));
  const Profile profile = measure_profile(reference, retyper);
  const std::vector<Candidate> rungs = Planner(retyper, profile, kHeadroom).ladder();
  Climb climb(reference, retyper, rungs);
  const Candidate& best = climb.run();

  const Model mixed = retyper.apply(best.plan);
  FixResult result{precision, reference.judge(mixed, {"checking the result"}), path, retyper.narrowings().size(),
                   best.plan.size()};
  result.trials = climb.trials();
  result.aim = kAim;
  result.estimated_speedup = best.seconds > 0 ? rungs.back().seconds / best.seconds : 1;
  for (const auto& [id, narrowing] : retyper.narrowings()) result.unreached_nodes += profile.nodes.contains(id) ? 0 : 1;
  for_each_node(mixed.graph, [&](const Node& node) { result.casts += node.is("Cast") ? 1 : 0; });
  if (result.verdict.passed()) save_model(mixed, path);
  return result;
}

}  // namespace halfwise
