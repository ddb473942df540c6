#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "compare/output_error.h"
#include "ops/lowering.h"

namespace halfwise {

/// How much of a typed graph's work is 16-bit.
struct Shares {
  double multiply_adds = 0;
  double half_multiply_adds = 0;  // in nodes whose factors are 16-bit
  double elements = 0;            // float elements written, Casts aside
  double half_elements = 0;

  void add(const Lowering& lowering);
  [[nodiscard]] double of_multiply_adds() const { return half_multiply_adds / std::max(multiply_adds, 1.0); }
  [[nodiscard]] double of_elements() const { return half_elements / std::max(elements, 1.0); }
};

/// What was run, and where.
struct Coverage {
  struct Input {
    std::string name;
    std::vector<Dims> shapes;  // each distinct one, in order of appearance
    bool dynamic = false;
  };
  size_t samples = 0;
  std::vector<Input> inputs;
  std::string device;  // Backend::kind
  std::string device_name;
  Numerics numerics;
};

/// A typed graph, judged against the reference.
struct Verdict {
  std::vector<OutputError> outputs;
  bool default_tolerance = false;
  Coverage coverage;
  Shares shares;

  /// The output with the largest excess.
  [[nodiscard]] const OutputError& worst() const {
    return *std::ranges::max_element(outputs, {}, &OutputError::excess);
  }
  [[nodiscard]] double excess() const { return worst().excess; }
  /// The root of the summed squares of all finite errors, each over its limit. Far steadier than the excess.
  [[nodiscard]] double spread() const;
  [[nodiscard]] bool passed() const { return worst().passed(); }
};

}  // namespace halfwise
