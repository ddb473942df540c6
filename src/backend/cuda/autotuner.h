#pragma once

#include "backend/cuda/launch_list.h"
#include "backend/gpu_backend.h"

namespace halfwise::cuda {

/// Picks one tactic for each operation: the one on record, the fastest, one that is compiled, or the likeliest.
class Autotuner {
 public:
  Autotuner(const Device& device, RunMemory& memory) : device_(device), memory_(memory) {}

  LaunchList compile(const Program& program, Numerics numerics);

  void set_tactic_policy(TacticPolicy policy) { policy_ = policy; }
  [[nodiscard]] Tuning tuning() const;
  void adopt(Tuning tuning);
  [[nodiscard]] size_t compilations() const { return binder_.kernels().compilations(); }

 private:
  struct Problem {
    std::string id;  // the same only if the tactics are; empty if there is nothing to choose
    std::vector<Tactic> tactics;
  };
  struct Pick {
    size_t tactic = 0;
    Specialization level = Specialization::kThisShape;
    bool on_record = false;
  };
  /// The tactics that alone are about as fast as the first, which takes `seconds`.
  struct Rivals {
    std::vector<size_t> tactics;
    double seconds = 0;
  };

  void time_tactics(const std::vector<Problem>& problems, const CodegenOptions& options);
  void time_in_place(const std::vector<Problem>& problems, const std::map<std::string, Rivals>& rivals,
                     const CodegenOptions& options);
  [[nodiscard]] Pick pick(const Problem& problem) const;
  BoundLaunches bind(const Problem& problem, Pick& pick, const LaunchSequence& launches, const CodegenOptions& options);

  const Device& device_;
  RunMemory& memory_;
  LaunchBinder binder_{device_};
  TacticPolicy policy_;
  std::map<std::string, std::string> choices_;
};

}  // namespace halfwise::cuda
