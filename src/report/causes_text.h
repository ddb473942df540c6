#pragma once

#include <string>
#include <vector>

#include "diagnose/cause.h"

namespace halfwise {

/// "Pow '/encoder/norm/Pow'", "weight 'eps'".
std::string place_of(const Cause& cause);
/// What to do about a cause, as one sentence.
std::string repair_text(const Cause& cause);
/// The first few findings, numbered, each with its place and evidence and, if asked, its repair.
std::string findings_text(const std::vector<Finding>& findings, bool with_repairs);

}  // namespace halfwise
