#pragma once

#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "commands/build.h"
#include "commands/explain.h"
#include "commands/fix.h"
#include "commands/verify.h"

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
  std::filesystem::path html = {};
  std::filesystem::path load_outputs = {};
  std::filesystem::path layer_info = {};
  std::string loader_script = {};
  std::optional<int> gpu_number = {};
  VerifyOptions verify = {};
  bool validate = false;
  bool dump_outputs = false;
  size_t max_memory = std::numeric_limits<size_t>::max();
};

/// Nothing if the help or the version was asked for, and has been printed. Throws InputError on bad usage.
std::optional<Arguments> parse_arguments(std::vector<std::string> words);

}  // namespace halfwise
