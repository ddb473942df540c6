#pragma once

#include <array>
#include <cstdint>

namespace halfwise {

enum class Command : uint8_t { kFix, kExplain, kCompare, kVerify, kRun, kBuild, kBench, kInspect };

inline constexpr std::array kCommandNames = {"fix", "explain", "compare", "verify", "run", "build", "bench", "inspect"};

constexpr bool judges(Command command) { return command <= Command::kVerify; }

}  // namespace halfwise
