// Each command's result as JSON. docs/reports.md describes the format; a field, once released, keeps its meaning.
#pragma once

#include <string>

#include "commands/bench.h"
#include "commands/build.h"
#include "commands/compare.h"
#include "commands/explain.h"
#include "commands/fix.h"
#include "commands/inspect.h"
#include "commands/run.h"
#include "commands/verify.h"

namespace halfwise {

std::string to_json(const RunResult& result);
std::string to_json(const BenchResult& result);
std::string to_json(const BuildResult& result);
std::string to_json(const Comparison& comparison);
std::string to_json(const FixResult& result);
std::string to_json(const Explanation& explanation);
std::string to_json(const Inspection& inspection);
std::string to_json(const Verification& verification);
std::string to_json(const char* command, const NotChecked& reason);

}  // namespace halfwise
