// What each rounding would cost, for all nodes at once, from the FP32 run and a few backward passes.
//
// An error e in a tensor moves the outputs by about J e, where J is their derivative by the tensor. For random signs
// r, the mean of (r J e)^2 is |J e|^2, and one backward pass gives r J for every tensor. So a "price" here is the
// squared error that a rounding adds to the outputs, summed over their elements and the samples, with each element
// measured in its tolerance. Prices of different roundings add, since their errors are independent.
#pragma once

#include <string>
#include <unordered_map>

#include "explain/census.h"
#include "explain/focus.h"
#include "rewrite/retype.h"

namespace halfwise {

struct Price {
  double measured = 0;     // for the very errors that rounding the FP32 values makes
  double independent = 0;  // the mean over errors of those sizes with random signs
  /// False if the value reaches the outputs only through indices or decisions, of which a derivative says nothing.
  bool seen = false;

  /// In a mixed run the values differ a little, and so round afresh: `independent` is the better forecast. The
  /// exception is errors that add up, as when many elements are equal, and those show in `measured`.
  [[nodiscard]] double amount() const { return measured > 4 * independent ? measured : independent; }
};

/// An FP32 tensor that a node computes or the caller gives. Counts are summed over the samples.
struct TensorProfile {
  double elements = 0;
  double largest = 0;          // finite magnitude
  double underflow_price = 0;  // the part of `stored.independent` that is due to values below the normal range
  Price stored;                // of rounding it for all its readers
};

/// A node that ran.
struct NodeProfile {
  double multiply_adds = 0;
  double elements_moved = 0;     // read and written, of the operands that would narrow
  double weight_price = 0;       // of rounding its weights
  double weight_squares = 0;     // the summed squares of what that does to its own outputs
  double arithmetic_price = 0;   // of TF32 or FP16 sums, where the numerics have them
  std::string main_weight = {};  // the largest of its inputs that is a weight, or a view of one, and is rounded
  std::vector<Price> reads;      // of rounding each computed input for this node alone
  bool is_exact = true;          // it only moves or picks values
  bool is_static = true;         // it depends on weights and shapes alone
};

struct Profile {
  std::unordered_map<std::string, Census> weights;
  std::unordered_map<std::string, TensorProfile> tensors;
  std::unordered_map<std::string, NodeProfile> nodes;  // by id
};

/// Profiles the retyper's model, for its 16-bit type, on the reference's samples. The result is the same on every run.
Profile measure_profile(const Reference& reference, Retyper& retyper, const Focus& focus, Numerics numerics);

/// Gives `profile` the prices of `focused`, and keeps a little of its own for the elements that no trial singled out.
void refocus(Profile& profile, const Profile& focused);

}  // namespace halfwise
