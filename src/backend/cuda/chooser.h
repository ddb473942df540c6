#pragma once

#include "backend/cuda/plan.h"
#include "backend/gpu_backend.h"

namespace halfwise::cuda {

/// Picks one candidate for each operation: the one on record, the fastest, one that is compiled, or the likeliest.
class Chooser {
 public:
  Chooser(const Device& device, Workbench& bench) : device_(device), bench_(bench) {}

  LaunchPlan plan(const Program& program, Numerics numerics);

  void set_tactic_policy(TacticPolicy policy) { policy_ = policy; }
  [[nodiscard]] Tuning tuning() const;
  void adopt(Tuning tuning);
  [[nodiscard]] size_t compilations() const { return binder_.kernels().compilations(); }

 private:
  struct Problem {
    std::string id;  // empty if there is nothing to choose
    std::vector<Candidate> candidates;
  };
  struct Pick {
    size_t candidate = 0;
    Style style = Style::kTailored;
    bool on_record = false;
  };

  void time_candidates(const std::vector<Problem>& problems, const Setting& setting);
  [[nodiscard]] Pick pick(const Problem& problem) const;
  Bound bind(const Problem& problem, Pick& pick, const Calls& calls, const Setting& setting);

  const Device& device_;
  Workbench& bench_;
  Binder binder_{device_};
  TacticPolicy policy_;
  std::map<std::string, std::string> choices_;
};

}  // namespace halfwise::cuda
