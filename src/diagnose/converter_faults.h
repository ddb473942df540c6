// The faults that only a model converted by another tool can have.
#pragma once

#include <optional>

#include "diagnose/cause.h"
#include "measure/sensitivity.h"

namespace halfwise {

/// The planned model's weights that differ from the reference's by more than rounding, as when a converter clamps them,
/// if restoring them cures the error that remains with the planned model all in FP32.
std::optional<Finding> find_altered_weights(Session& session, const PlannedModel& planned);

/// The connected groups of FP32 nodes that could be 16-bit, as an experiment has shown, and that hold a product or
/// much of the model's traffic. `verdict` is the planned model's own.
std::optional<Finding> find_oversized_islands(Session& session, PlannedModel& planned,
                                              const Sensitivities& sensitivities, const Verdict& verdict);

}  // namespace halfwise
