#pragma once

#include "diagnose/cause.h"
#include "diagnose/measurements.h"

namespace halfwise {

/// The suspect's kind, and the tensor to blame, which for a mask or a round trip is not the one that suffers.
/// Kinds are told by what happens to the values and by what reads them, never by names, so any spelling is caught.
std::pair<Kind, std::string> classify(const Measurements& measured, const Suspect& suspect);

}  // namespace halfwise
