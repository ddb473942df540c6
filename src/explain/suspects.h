#pragma once

#include <string>
#include <vector>

#include "explain/scene.h"

namespace halfwise {

/// The places where a fault that prices cannot weigh begins: overflow, underflow, a pole, a wrong index. Each comes
/// with the nodes that repair it. Whether it harms the outputs is for an experiment to say.

std::vector<Suspect> find_range_suspects(const Scene& scene);

/// The decisions that differ from the reference's: the selections among them, if there are any.
std::vector<Suspect> find_flips(const Scene& scene);

/// Whether a read is one that a zero turns into infinity or NaN: of a divisor, or by a logarithm.
bool is_pole(const GraphIndex::Read& read);

}  // namespace halfwise
