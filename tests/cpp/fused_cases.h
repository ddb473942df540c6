// Small networks with the patterns that a GPU fuses, at sizes that fill no tile evenly.
#pragma once

#include "support.h"

namespace halfwise {

struct FusedCase {
  std::string name;
  std::vector<Tensor> inputs;
  std::function<Values(const Values&)> outputs;
  std::vector<std::string> kernels;  // how the first tactic of each operation starts, on Hopper
  double step = 0;                   // the widest between two codes of a quantized output. The first output is not one

  [[nodiscard]] Program program(std::vector<DType> quantized_types = {}) const;
};

const std::vector<FusedCase>& fused_cases();

inline void PrintTo(const FusedCase& fused, std::ostream* out) { *out << fused.name; }

}  // namespace halfwise
