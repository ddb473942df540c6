// What each rounding would cost, for all nodes at once, from the FP32 run and a few backward passes.
//
// An error e in a tensor moves the outputs by about J e, where J is their derivative by the tensor. For random signs
// r, the mean of (r J e)^2 is |J e|^2, and one backward pass gives r J for every tensor. So a "price" here is the
// squared error that a rounding adds to the outputs, summed over their elements and the samples, with each element
// measured in its tolerance. Prices of different roundings add, since their errors are independent.
#pragma once

#include <string>
#include <unordered_map>

#include "compare/reference.h"
#include "rewrite/retype.h"

namespace halfwise {

/// An FP32 tensor that a node computes or the caller gives. Counts are summed over the samples.
struct TensorProfile {
  double elements = 0;
  double largest = 0;  // finite magnitude
  double price = 0;    // of rounding it
  bool priced =
      false;  // false if it reaches the outputs only through indices or decisions, where the price says nothing
};

/// A node that ran.
struct NodeProfile {
  double multiply_adds = 0;
  double elements_moved = 0;  // read and written, of the operands that would narrow
  double weight_price = 0;    // of rounding its weights
  bool is_exact = true;       // it only moves or picks values
  bool is_static = true;      // it depends on weights and shapes alone
};

struct WeightProfile {
  double largest = 0;  // finite magnitude
};

struct Profile {
  std::unordered_map<std::string, WeightProfile> weights;
  std::unordered_map<std::string, TensorProfile> tensors;
  std::unordered_map<std::string, NodeProfile> nodes;  // by id
};

/// Profiles the retyper's model, for its 16-bit type, on the reference's samples. The result is the same on every run.
Profile measure_profile(const Reference& reference, Retyper& retyper);

}  // namespace halfwise
