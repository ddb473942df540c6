// What each command prints: the verdict first.
#pragma once

#include <string>

#include "compare/compare.h"
#include "search/fix.h"

namespace halfwise {

std::string to_text(const RunResult& result);
std::string to_text(const Comparison& comparison);
std::string to_text(const FixResult& result);

}  // namespace halfwise
