// Rounds weights with regard to the data.
//
// A filter's rounding errors d change its result by d . x, whose mean square is d' H d, where H holds the second
// moments of its inputs. Inputs are correlated, so errors can cancel. Starting from the nearest values, each weight in
// turn takes the value of its format that makes d' H d least. In a float format, small weights have fine steps, and so
// take up the errors of large ones.
#pragma once

#include "measure/session.h"
#include "rewrite/retype.h"

namespace halfwise {

struct FittedRounding {
  size_t layers = 0;  // that have them
  size_t eligible = 0;
  /// The RMS error of the outputs with them, over that with the nearest values, on the samples that were held out.
  double error_left = 1;
};

/// Fits the weights of Conv, MatMul and Gemm nodes to every second sample, and keeps the result only for layers, and
/// only in a model, where it measures better on the others. Those are the 8-bit codes if the retyper has any, and else
/// the 16-bit values. Throws InputError if there is only one sample.
FittedRounding fit_rounding(const Session& session, Retyper& retyper);

}  // namespace halfwise
