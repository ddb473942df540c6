#pragma once

#include "executors/executor.h"
#include "runtime/runner.h"

namespace halfwise {

/// One of halfwise's own back ends, rounding as `numerics` say.
class BackendExecutor final : public Executor {
 public:
  BackendExecutor(const Devices& devices, Backend& backend, Numerics numerics = {})
      : devices_(devices), backend_(backend), numerics_(numerics) {}

  [[nodiscard]] ExecutorInfo info() const override;
  [[nodiscard]] std::unique_ptr<LoadedModel> load(Model model) const override;

 private:
  const Devices& devices_;
  Backend& backend_;
  Numerics numerics_;
};

/// Runs one sample, and names it in any error.
std::vector<Tensor> run_sample(Runner& runner, const Sample& sample);

}  // namespace halfwise
