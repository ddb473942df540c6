// What each command prints: the verdict first.
#pragma once

#include <string>

#include "compare/bench.h"
#include "compare/build.h"
#include "compare/compare.h"
#include "explain/explain.h"
#include "explain/inspect.h"
#include "explain/verify.h"
#include "search/fix.h"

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
