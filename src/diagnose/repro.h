// The smallest part of a model that still shows a fault.
#pragma once

#include "diagnose/cause.h"
#include "executors/user_check.h"

namespace halfwise {

struct Repro {
  Model model;                      // in FP32
  Model narrow;                     // as the plan types it
  std::vector<NamedTensor> inputs;  // the reference's own values where the part begins
};

Repro shrink(const Session& session, const PlannedModel& planned, const Cause& cause, const Sample& sample);

/// For the smallest part whose narrow form still fails the user's check, whatever the reason.
/// Throws InputError if the whole model passes it.
Repro shrink(const Session& session, const PlannedModel& planned, const UserCheck& check, const Sample& sample);

}  // namespace halfwise
