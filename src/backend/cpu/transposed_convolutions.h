#pragma once

#include <memory>

#include "backend/cpu/task.h"

namespace halfwise::cpu {

/// Through oneDNN, in FP32. Constant weights are packed once, and the packed copy is shared by every program that has
/// them.
class TransposedConvolutions {
 public:
  TransposedConvolutions();
  ~TransposedConvolutions();
  TransposedConvolutions(const TransposedConvolutions&) = delete;
  TransposedConvolutions& operator=(const TransposedConvolutions&) = delete;

  /// `weights` is the buffer under the step's second input. If it is a constant, the task does not read that input.
  Task prepare(const Step& step, const Buffer& weights);

  /// Lets go of the packed weights that the last program did not use.
  void sweep();

 private:
  struct State;
  State& state();

  std::unique_ptr<State> state_;
};

}  // namespace halfwise::cpu
