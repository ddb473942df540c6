#pragma once

#include <string>
#include <vector>

namespace halfwise {

/// The `halfwise` program. `arguments` leaves out the program's name. Returns the exit status.
int run_cli(const std::vector<std::string>& arguments);

}  // namespace halfwise
