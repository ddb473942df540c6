// What each command prints: the verdict first.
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

std::string to_text(const RunResult& result);
std::string to_text(const BenchResult& result);
std::string to_text(const BuildResult& result);
std::string to_text(const Comparison& comparison);
std::string to_text(const FixResult& result);
std::string to_text(const Explanation& explanation);
std::string to_text(const Inspection& inspection);
std::string to_text(const Verification& verification);

}  // namespace halfwise
