// Plans on the user's own trtexec, where each one costs a build of minutes.
#pragma once

#include "executors/trtexec_executor.h"
#include "search/preparation.h"

namespace halfwise {

class TrialBuilds {
 public:
  static constexpr size_t kMost = 5;

  /// Nothing if there is no trtexec, or the request is not for it. Throws InputError if the user names one in vain.
  static std::optional<TrialBuilds> open(const FixRequest& request);

  struct Result {
    Verdict verdict;
    std::optional<double> seconds;  // nothing if the plans are for another GPU
  };
  /// Builds a typed graph, and judges it on the user's own samples.
  Result run(const Session& session, const Model& typed, bool use_tf32);

  /// Takes one build to find the 16-bit nodes that TensorRT computes wrongly on the worst sample of `failed`. Returns
  /// those, and every other node of their operators that it has not seen to be right. `ranges` are of the retyper's
  /// model.
  std::set<std::string> find_suspects(const Session& session, Retyper& retyper, const Ranges& ranges, const Plan& plan,
                                      const Verdict& failed, Numerics numerics);

  [[nodiscard]] size_t made() const { return made_; }
  [[nodiscard]] size_t left() const { return kMost - made_; }

 private:
  TrialBuilds(RuntimeChoice choice, bool has_tf32) : choice_(std::move(choice)), has_tf32_(has_tf32) {}

  /// Counts the build that is to come.
  RuntimeChoice begin(const Session& session, bool use_tf32);

  RuntimeChoice choice_;
  bool has_tf32_;
  size_t made_ = 0;
};

}  // namespace halfwise
