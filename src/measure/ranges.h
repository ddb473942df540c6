// The one pass that learns what values a model's tensors take.
#pragma once

#include "measure/readback.h"
#include "measure/session.h"

namespace halfwise {

/// Asks for more of one tensor than its range. It is called for each time that the tensor is computed.
using TensorObserver = std::function<void(const std::string& name, Value value, Readback& readback)>;

/// Appends to a lowered FP32 model what measures its inputs and the results of its nodes.
void record_ranges(const Lowering& lowering, Readback& readback, Ranges& ranges, const TensorObserver& observer = {});

/// From one run of each sample.
Ranges measure_ranges(const Session& session, const Model& model, const std::vector<Sample>& samples,
                      const TensorObserver& observer = {});

/// Shows `visit` the values of each of `tensors`, by its place among them, on one of the session's samples after
/// another. Nothing is kept.
void watch_tensors(const Session& session, const Model& model, const std::vector<std::string>& tensors,
                   const std::function<void(size_t, const Tensor&)>& visit);

}  // namespace halfwise
