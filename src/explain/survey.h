#pragma once

#include "compare/job.h"
#include "rewrite/facts.h"

namespace halfwise {

/// The shapes and ranges of an FP32 model's tensors, from one run of each sample.
Facts survey(const Job& job, const Model& model, const std::vector<Sample>& samples);

}  // namespace halfwise
