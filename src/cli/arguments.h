#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compare/job.h"

namespace halfwise {

struct Arguments {
  std::string command;
  JobOptions job;
  std::filesystem::path other;   // compare's second model
  std::filesystem::path output;  // what fix or run writes
  std::filesystem::path json;
};

/// Nothing if the help or the version was asked for, and has been printed. Throws InputError on bad usage.
std::optional<Arguments> parse_arguments(std::vector<std::string> words);

}  // namespace halfwise
