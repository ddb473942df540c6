#pragma once

#include "explain/cause.h"
#include "explain/scene.h"

namespace halfwise {

/// A cause at a tensor, with its node, operator and source module filled in.
Cause cause_at(const GraphIndex& graph, Kind kind, const std::string& tensor);

/// The suspect as a user is told of it: its kind, its place, and the numbers that convict it.
Cause to_cause(const Scene& scene, const Suspect& suspect);

}  // namespace halfwise
