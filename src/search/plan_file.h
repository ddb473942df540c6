// The file of --save-plan and --plan. docs/fix.md describes it; every later release must read each version.
#pragma once

#include <filesystem>
#include <string>

#include "search/saved_plan.h"

namespace halfwise {

/// JSON, with one line for each repair and each node.
std::string plan_text(const SavedPlan& plan);

/// Throws InputError, naming the entry, if the file is not a plan.
SavedPlan load_plan(const std::filesystem::path& path);

}  // namespace halfwise
