#include "search/search.h"

#include <cmath>

namespace halfwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Prices say which plans are worth trying, and in what order; only running them says which pass.
class Search {
 public:
  Search(Reference& reference, Retyper& retyper, Profile profile, SearchLimits limits)
      : reference_(reference),
        retyper_(retyper),
        limits_(std::move(limits)),
        focus_(reference),
        profile_(std::move(profile)) {}

  Found run() {
    rungs_ = Planner(retyper_, profile_, limits_.headroom, limits_.keep_wide).ladder();
    if (!scout()) {
      refocus(profile_, measure_profile(reference_, retyper_, focus_, limits_.numerics));
      rungs_ = Planner(retyper_, profile_, limits_.headroom, limits_.keep_wide).ladder();
      climb();
    }
    const double seconds = rungs_[best_].seconds;
    return {rungs_[best_].plan, seconds > 0 ? rungs_.back().seconds / seconds : 1, trials_};
  }

 private:
  double attempt(size_t rung, Reference::Trial trial) {
    trial.numerics = limits_.numerics;
    trial.label = fmt::format("trial {} ({} nodes in 16 bits)", ++trials_, rungs_[rung].plan.size());
    return reference_.judge(retyper_.apply(rungs_[rung].plan), trial).excess();
  }

  /// The first rung from `first` on, and before `end`, whose error is predicted to meet the aim; else the last of them.
  /// The error goes with the root of the price, and `slope` is their ratio.
  [[nodiscard]] size_t predict(double slope, size_t first, size_t end) const {
    while (first + 1 < end && slope * std::sqrt(rungs_[first].price) > limits_.aim) ++first;
    return first;
  }

  /// Tries the fastest plan, and is done if that passes. Otherwise learns where the errors are, from it and from
  /// a plan near the aim.
  bool scout() {
    constexpr int kLessons = 2;
    const size_t wide = rungs_.size() - 1;
    size_t rung = 0;
    for (int lessons = 0; lessons < kLessons && rung < wide;) {
      std::vector<std::vector<Tensor>> outputs;
      const double excess = attempt(rung, {.give_up_above = std::numeric_limits<double>::max(), .keep = &outputs});
      if (rung == 0 && excess <= limits_.aim) return true;
      if (std::isfinite(excess)) focus_.add(outputs);
      lessons += std::isfinite(excess) ? 1 : 0;
      if (excess <= limits_.aim) break;
      rung = std::isfinite(excess) ? predict(excess / std::sqrt(rungs_[rung].price), rung + 1, wide)
                                   : (rung + wide + 1) / 2;
    }
    return wide == 0;
  }

  /// A trial's worst element is partly luck, and another runtime will have other luck. So a plan must pass when it is
  /// run, and also by the slope that the trials near it show.
  void climb() {
    constexpr size_t kMostTrials = 10;
    std::vector<double> excesses(rungs_.size(), NAN);
    best_ = rungs_.size() - 1;
    size_t next = rungs_.size() / 3;
    for (size_t done = 0; done < kMostTrials && std::isnan(excesses[next]) && next + 1 < rungs_.size(); ++done) {
      excesses[next] = attempt(next, {.give_up_above = limits_.aim});
      const double slope = slope_near(next, excesses);
      size_t first = 0;  // after the last rung that failed
      for (size_t rung = 0; rung < rungs_.size(); ++rung) first = excesses[rung] > limits_.aim ? rung + 1 : first;
      // Failures that the prices do not foresee, such as a flipped decision, leave only bisection.
      const bool lost = !std::isfinite(slope) || (done >= 3 && excesses[next] > limits_.aim);
      const size_t passing = std::find_if(excesses.begin() + static_cast<ptrdiff_t>(first), excesses.end() - 1,
                                          [](double e) { return !std::isnan(e); }) -
                             excesses.begin();
      next = lost ? (first + passing) / 2 : predict(slope, first, rungs_.size());
      best_ = std::find_if(excesses.begin() + static_cast<ptrdiff_t>(next), excesses.end() - 1,
                           [](double e) { return !std::isnan(e); }) -
              excesses.begin();
      if (rungs_[best_].seconds < 1.005 * rungs_[next].seconds) break;
    }
  }

  /// The ratio of error to the root of price: its mean plus one deviation. Trials count less the further their price
  /// is from `rung`'s.
  [[nodiscard]] double slope_near(size_t rung, const std::vector<double>& excesses) const {
    if (!std::isfinite(excesses[rung])) return kInfinity;
    double total = 0;
    double squares = 0;
    double weights = 0;
    for (size_t other = 0; other < rungs_.size(); ++other) {
      if (!std::isfinite(excesses[other])) continue;
      const double weight =
          std::min(rungs_[other].price, rungs_[rung].price) / std::max(rungs_[other].price, rungs_[rung].price);
      const double slope = excesses[other] / std::sqrt(rungs_[other].price);
      total += weight * slope;
      squares += weight * slope * slope;
      weights += weight;
    }
    const double mean = total / weights;
    const double variance = std::max(squares / weights - mean * mean, 0.0);
    constexpr double kPriorSpread = 0.25;  // counts as one more trial
    return mean + std::sqrt((variance * weights + kPriorSpread * kPriorSpread * mean * mean) / (weights + 1));
  }

  Reference& reference_;
  Retyper& retyper_;
  SearchLimits limits_;
  Focus focus_;
  Profile profile_;
  std::vector<Candidate> rungs_;
  size_t best_ = 0;
  size_t trials_ = 0;
};

}  // namespace

Found search_plan(Reference& reference, Retyper& retyper, const Profile& profile, const SearchLimits& limits) {
  return Search(reference, retyper, profile, limits).run();
}

}  // namespace halfwise
