#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "measure/session.h"

namespace halfwise {

/// The model's outputs in a recording, in the reference's shapes where the sizes allow. Throws InputError if it has
/// none.
Outputs outputs_in(const Recording& recording, const Session& session, const std::string& source);

/// Why a recording of `deployed` cannot pass, if it has arrays that are no tensor of that model or of the session's.
std::optional<NotChecked> passed_over_in(const Recording& recording, const Session& session, const Model& deployed,
                                         const std::string& source);

/// The error of each element of the outputs that `known` has, over the RMS of the reference's output.
/// It is NaN where only one of the two is finite.
std::vector<double> scaled_errors(const Outputs& outputs, const Outputs& known, const Session& session);

}  // namespace halfwise
