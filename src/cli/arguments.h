#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compare/build.h"
#include "explain/explain.h"
#include "search/fix.h"

namespace halfwise {

struct Arguments {
  std::string command;
  JobOptions job;
  std::filesystem::path other;   // the second model
  std::filesystem::path output;  // what fix or run writes
  std::filesystem::path json;
  ExplainOptions explain;
  FixOptions fix;
  std::filesystem::path plan;
  std::filesystem::path save_plan;
  std::vector<std::string> save_tensors;
  std::string tensor;  // that inspect watches
  RangeFlags range;
  bool profile = false;
  std::vector<std::string> custom_ops;
};

/// Nothing if the help or the version was asked for, and has been printed. Throws InputError on bad usage.
std::optional<Arguments> parse_arguments(std::vector<std::string> words);

}  // namespace halfwise
