// The squared error that each 16-bit rounding would add to the outputs; see backward_pass.h.
#pragma once

#include <string>
#include <unordered_map>

#include "measure/backward_pass.h"
#include "rewrite/retype.h"

namespace halfwise {

struct Sensitivity {
  double measured = 0;     // for the very errors that rounding the FP32 values makes
  double independent = 0;  // the mean over errors of those sizes with random signs
  /// False if the value reaches the outputs only through indices or decisions, of which a derivative says nothing.
  bool seen = false;

  /// In a mixed run the values differ a little, and so round afresh: `independent` is the better forecast. The
  /// exception is errors that add up, as when many elements are equal, and those show in `measured`.
  [[nodiscard]] double amount() const { return measured > 4 * independent ? measured : independent; }
};

/// An FP32 tensor that a node computes or the caller gives.
struct TensorSensitivity {
  double underflow = 0;  // the part of `stored.independent` that is due to values below the normal range
  Sensitivity stored;    // of rounding it for all its readers
};

/// A node that ran. Counts are summed over the samples.
struct NodeSensitivity {
  double multiply_adds = 0;
  double elements_moved = 0;   // read and written, of the operands that would narrow
  double weight_measured = 0;  // of rounding its weights
  /// The mean of that sensitivity over roundings of the same size for each channel. It is far steadier, and holds as
  /// well for other inputs.
  double weight_forecast = 0;
  double weight_squares = 0;       // the summed squares of what that does to its own outputs
  double arithmetic = 0;           // of FP16 sums or a kernel style, where the numerics have them
  std::string main_weight = {};    // the largest of its inputs that is a weight, or a view of one, and is rounded
  std::vector<Sensitivity> reads;  // of rounding each computed input for this node alone
  Sensitivity inner;               // of rounding the tensors inside it that are none of its outputs
  bool is_exact = true;            // it only moves or picks values
  bool is_static = true;           // it depends on weights and shapes alone
  /// Of rounding its first two inputs to TF32, if the numerics do that to it in FP32.
  std::optional<std::array<Sensitivity, 2>> tf32 = {};
  /// Of reading 8-bit operands, if it can; NaN if a derivative says nothing of that.
  std::optional<double> quantized = {};
};

struct Sensitivities {
  Ranges ranges;
  std::unordered_map<std::string, TensorSensitivity> tensors;
  std::unordered_map<std::string, NodeSensitivity> nodes;  // by id
};

/// Measures the retyper's model, for its nodes' 16-bit types. Each run of a sample has `passes` backward passes.
class SensitivityMeter {
 public:
  SensitivityMeter(const Session& session, Retyper& retyper, Numerics numerics, size_t passes);

  /// From about `runs` runs, shared among the samples as the weights have it.
  Sensitivities measure(const OutputImportance& importance, size_t runs);

 private:
  Sensitivities sensitivities_;  // which the runner writes to
  BackwardRunner runner_;
};

/// For all output elements alike, from about `passes` backward passes. Each sample has at least one.
Sensitivities measure_sensitivities(const Session& session, Retyper& retyper, Numerics numerics, size_t passes = 12);

/// Adds to the sensitivities of `sensitivities` those of `more`, times `weight`.
void add_sensitivities(Sensitivities& sensitivities, const Sensitivities& more, double weight);

}  // namespace halfwise
