#pragma once

#include <functional>
#include <vector>

#include "program/builder.h"

namespace halfwise {

/// An output, and the weights of its elements in each of several weighted sums.
struct Seed {
  Value output;
  std::vector<Value> weights;
};

/// Appends backward passes over the builder's first `count` instructions: one for each weighted sum of the outputs.
///
/// For each float value that the outputs depend on, last first, `visit(value, adjoints)` is given the derivatives of
/// the sums by that value. Whatever it appends runs right then, so no adjoint need outlive its use. Constants get no
/// adjoint. Rounding has slope 1; Floor, comparisons and indices have slope 0. The adjoints through a Host
/// primitive have only the right size.
void pull_back(Builder& builder, ValueId count, const std::vector<Seed>& seeds,
               const std::function<void(Value, const std::vector<Value>&)>& visit);

}  // namespace halfwise
