#pragma once

#include <memory>

#include "cpu/task.h"

namespace halfwise::cpu {

/// Matrix products and convolutions, through oneDNN, in FP32. Constant weights are packed once, and the packed copy
/// is shared by every program that has them.
class Products {
 public:
  Products();
  ~Products();
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;

  struct Prepared {
    Task task;
    bool has_own_weights;  // it does not read its second input
  };

  /// `weights` is the buffer under the step's second input.
  Prepared prepare(const kernel::MatMul& matmul, const Step& step, const Buffer& weights);
  Prepared prepare(const kernel::Conv& conv, const Step& step, const Buffer& weights);

  /// Lets go of the packed weights that the last program did not use.
  void sweep();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halfwise::cpu
