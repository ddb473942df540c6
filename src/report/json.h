// Each command's result as JSON. docs/reports.md describes the format; a field, once released, keeps its meaning.
#pragma once

#include <string>

#include "compare/compare.h"
#include "search/fix.h"

namespace halfwise {

std::string to_json(const RunResult& result);
std::string to_json(const Comparison& comparison);
std::string to_json(const FixResult& result);

}  // namespace halfwise
