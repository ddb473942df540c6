#pragma once

#include "executors/bundle.h"
#include "executors/executor.h"

namespace halfwise {

/// The user's own trtexec. Each load builds an engine for the shapes of `samples`, and runs them all; a loaded model
/// takes no others. Its time is that of the first.
class TrtexecExecutor final : public Executor {
 public:
  TrtexecExecutor(RuntimeChoice choice, std::vector<Sample> samples)
      : choice_(std::move(choice)), samples_(std::move(samples)) {}

  [[nodiscard]] ExecutorInfo info() const override;
  /// Its inputs are in the samples' order. Throws RefusedModel, with trtexec's first error, if that fails.
  [[nodiscard]] std::unique_ptr<LoadedModel> load(Model model) const override;

  /// Of the last model that was loaded.
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  RuntimeChoice choice_;
  std::vector<Sample> samples_;
  mutable std::string name_ = "trtexec";  // with its version and flags, once it has run
  mutable double seconds_ = 0;
};

bool is_on_path(const std::string& program);

}  // namespace halfwise
