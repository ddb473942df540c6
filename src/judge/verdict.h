#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "judge/metrics.h"
#include "ops/lowering.h"

namespace halfwise {

/// The excess that a plan must keep within to pass on another runtime too. A GPU sums in another order, and its worst
/// element has been measured at up to 1.43 times the emulated one.
constexpr double kAim = 0.7;

/// How much of a typed graph's work is 16-bit or 8-bit.
struct Shares {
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

/// What was run, and where.
struct Coverage {
  struct Input {
    std::string name;
    std::vector<Dims> shapes;  // each distinct one, in order of appearance
    bool dynamic = false;
    double lowest = 0;
    double highest = 0;
  };
  size_t samples = 0;
  std::vector<Input> inputs;
  std::string device;  // Backend::kind
  std::string device_name;
  Numerics numerics;
  bool generated = false;                      // the samples are random
  std::vector<std::string> fallback_ops = {};  // the operators that ONNX Runtime computed
  std::string elsewhere = {};  // where the outputs came from, if halfwise did not compute them: "run by trtexec"
  /// Why a verdict on these samples says less than it seems to, as sentences.
  std::vector<std::string> cautions = {};
  bool is_blank = false;  // the reference is all zeros or empty in every output
};

/// A typed graph, judged against the reference.
struct Verdict {
  std::vector<OutputError> outputs;
  std::vector<std::string> default_tolerance;  // the outputs that have one
  Coverage coverage;
  Shares shares;
  std::vector<MetricScore> metrics = {};
  /// The excess of each sample that ran, in the reference's order. A metric's is shared out by the size of the errors.
  std::vector<double> by_sample = {};

  /// The output with the largest excess.
  [[nodiscard]] const OutputError& worst() const {
    return *std::ranges::max_element(outputs, {}, &OutputError::error_over_limit);
  }
  [[nodiscard]] double error_over_limit() const;
  /// The places of the samples, worst first.
  [[nodiscard]] std::vector<size_t> worst_samples() const;
  /// The root of the summed squares of all finite errors, each over its limit. Far steadier than the excess.
  [[nodiscard]] double spread() const;
  [[nodiscard]] bool passed() const { return error_over_limit() <= 1; }
  /// Throws InputError if it passes only because there was nothing to get wrong.
  void require_evidence() const;
};

}  // namespace halfwise
