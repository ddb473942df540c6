// Reads words into options, through CLI11.
#pragma once

#include "cli/flags.h"

namespace halfwise {

/// A whole command line. Nothing if the help or the version was asked for, and has been printed.
/// Throws InputError on bad usage, as the others do.
std::optional<Command> parse_arguments(const std::vector<std::string>& words, Options& options);

/// Any of `flags`, of which none is required.
void parse_flags(const std::vector<std::string>& words, const std::vector<Flag>& flags);

/// The values of one flag.
void parse_values(const std::vector<std::string>& values, const Flag& flag);

}  // namespace halfwise
