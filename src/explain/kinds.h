#pragma once

#include "explain/cause.h"
#include "explain/scene.h"

namespace halfwise {

/// The suspect's kind, and the tensor to blame, which for a mask or a round trip is not the one that suffers.
/// Kinds are told by what happens to the values and by what reads them, never by names, so any spelling is caught.
std::pair<Kind, std::string> classify(const Scene& scene, const Suspect& suspect);

}  // namespace halfwise
