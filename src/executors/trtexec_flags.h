#pragma once
#include "samples/input_summary.h"

namespace halfwise {

/// trtexec's flags for TF32, and for the shapes that were checked.
std::vector<std::string> trtexec_flags(const std::vector<InputSummary>& inputs, bool no_tf32);

/// An input's name as trtexec's lists spell it.
std::string trtexec_name(const std::string& name);

}  // namespace halfwise
