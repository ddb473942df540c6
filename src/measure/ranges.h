#pragma once

#include "measure/job.h"
#include "rewrite/tensor_ranges.h"

namespace halfwise {

/// The shapes and ranges of an FP32 model's tensors, from one run of each sample.
Ranges measure_ranges(const Job& job, const Model& model, const std::vector<Sample>& samples);

}  // namespace halfwise
