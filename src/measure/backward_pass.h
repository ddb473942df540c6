// How much a change inside a model moves its outputs, for all places at once.
//
// An error e in a tensor moves the outputs by about J e, where J is their derivative by the tensor. For random signs
// r, the mean of (r J e)^2 is |J e|^2, and one backward pass gives the adjoint r J of every tensor. So a sensitivity is
// the squared error that a change adds to the outputs, summed over their elements and the samples, with each element
// measured in its tolerance. Those of different roundings add, since their errors are independent.
#pragma once

#include <random>

#include "measure/output_importance.h"
#include "measure/readback.h"

namespace halfwise {

/// One adjoint for each backward pass.
using Adjoints = std::vector<Value>;

/// The first-order effect on the outputs of an `error` in the value that has this adjoint. Errors add up along the
/// `coherent` axes, and are independent along the others, which the result keeps.
Value effect_of(Value error, Value adjoint, const Dims& coherent);

/// A lowered model, before the backward passes are appended to it.
class BackwardPass {
 public:
  BackwardPass(Lowering& lowered, Readback& carrier) : lowering(lowered), readback(carrier) {}

  /// Calls `use` when the adjoints of `value` are known. It is never called if the value reaches the outputs only
  /// through indices or decisions.
  void with_adjoints(Value value, std::function<void(const Adjoints&)> use) {
    uses_[value.id()].push_back(std::move(use));
  }

  /// Keeps what those calls refer to alive until they have been made.
  void keep(std::shared_ptr<void> state) { kept_.push_back(std::move(state)); }

  Lowering& lowering;
  Readback& readback;

 private:
  friend class BackwardRunner;

  std::unordered_map<ValueId, std::vector<std::function<void(const Adjoints&)>>> uses_;
  std::vector<std::shared_ptr<void>> kept_;
};

/// Runs an FP32 model forwards, and then backwards `passes` times. The results are the same every time.
class BackwardRunner {
 public:
  /// `ask` is called for each lowering, and says what is to be measured.
  BackwardRunner(const Session& session, Model model, size_t passes, std::function<void(BackwardPass&)> ask);

  /// Sets the readback's totals from about `runs` runs, shared among the samples as the weights have it.
  void run(const OutputImportance& weights, size_t runs);

 private:
  const Session& session_;
  size_t passes_;
  InstrumentedRunner runner_;
  std::mt19937_64 random_{0};  // NOLINT(cert-msc51-cpp): the same inputs must give the same plan
};

}  // namespace halfwise
