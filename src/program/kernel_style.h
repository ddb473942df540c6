// Where a runtime's FP16 kernel rounds, beyond once for each result. Arithmetic on Values honours the builder's style,
// so an operator's lowering needs to know nothing of it.
#pragma once

#include <map>
#include <set>
#include <string>

namespace halfwise {

/// The terms that a tensor core sums exactly, before it adds them to its accumulator.
constexpr int kTensorCoreBlock = 16;

/// The default computes in FP32.
struct KernelStyle {
  /// Sums have an FP16 accumulator, which is rounded after each block of so many terms. With 1, each term of a matmul
  /// or a convolution is rounded too.
  int sum_block = 0;
  /// A reduction deals its terms out to so many such accumulators, and then adds those in pairs. A power of two.
  int sum_lanes = 1;

  // What else is kept in FP16.
  bool sums = false;        // each finished sum, before anything is done with it, and the count that a mean divides by
  bool means = false;       // the mean of anything but squares
  bool variances = false;   // the mean of squares
  bool squares = false;     // each square
  bool parameters = false;  // each elementwise step that reads an input other than the first: a bias, or a scale
  bool steps = false;       // every elementwise step, with its constants

  // How functions are computed.
  bool formulas = false;  // Sigmoid, Tanh, Erf, Expm1 and Log1p from Exp and Log, in steps
  bool base_two = false;  // Exp and Log from those of base 2, with an FP16 exponent
  bool literal = false;   // LogSoftmax as the Log of a Softmax, and a LogSumExp with no shift

  bool operator==(const KernelStyle&) const = default;
};

/// How one runtime rounds.
struct KernelStyles {
  std::string runtime;  // what was measured, with its version; empty if they are only from documents
  /// As "Conv" or "com.microsoft.Gelu", or a variant of one, as "Conv/grouped". See ops/node_style.h.
  std::map<std::string, KernelStyle, std::less<>> by_operator;
  /// What its optimizer fuses when it loads a file. See ops/load_time_fusions.h.
  std::set<std::string, std::less<>> fusions;
};

}  // namespace halfwise
