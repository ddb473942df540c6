#pragma once

#include <string>

namespace halfwise {

/// The release on the first line, and then what each back end has found on this machine.
std::string version_text();

}  // namespace halfwise
