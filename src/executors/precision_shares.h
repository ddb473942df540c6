#pragma once

#include <algorithm>

#include "ops/lowering.h"

namespace halfwise {

/// How much of a typed graph's work is 16-bit or 8-bit.
struct PrecisionShares {
  double multiply_adds = 0;
  double half_multiply_adds = 0;  // in nodes whose factors are 16-bit
  double elements = 0;            // float elements written, Casts aside
  double half_elements = 0;
  double quantized_multiply_adds = 0;  // in nodes whose factors are both quantized; they do not count as 16-bit

  void add(const Lowering& lowering);

  [[nodiscard]] double of_multiply_adds() const { return half_multiply_adds / std::max(multiply_adds, 1.0); }
  [[nodiscard]] double quantized() const { return quantized_multiply_adds / std::max(multiply_adds, 1.0); }
  [[nodiscard]] double of_elements() const { return half_elements / std::max(elements, 1.0); }
};

}  // namespace halfwise
