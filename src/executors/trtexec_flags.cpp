#include "executors/trtexec_flags.h"

#include <fmt/format.h>

#include <array>

namespace halfwise {

std::string trtexec_name(const std::string& name) {
  return name.find_first_of(":,") == std::string::npos ? name : "'" + name + "'";
}

std::vector<std::string> trtexec_flags(const std::vector<InputSummary>& inputs, bool no_tf32) {
  std::vector<std::string> flags;
  if (no_tf32) flags.emplace_back("--noTF32");
  std::array<std::vector<std::string>, 3> lists;  // least, first and greatest
  for (const InputSummary& input : inputs) {
    if (!input.dynamic || input.shapes[0].empty()) continue;
    const auto [least, most] = input.shape_bounds();
    const std::array shapes = {least, input.shapes[0], most};
    const std::string name = trtexec_name(input.name);
    for (size_t index = 0; index < 3; ++index)
      lists[index].push_back(fmt::format("{}:{}", name, fmt::join(shapes[index], "x")));
  }
  constexpr std::array kNames = {"minShapes", "optShapes", "maxShapes"};
  for (size_t index = 0; index < 3 && lists[0] != lists[2]; ++index)
    flags.push_back(fmt::format("--{}={}", kNames[index], fmt::join(lists[index], ",")));
  if (lists[0] == lists[2] && !lists[0].empty()) flags.push_back(fmt::format("--shapes={}", fmt::join(lists[0], ",")));
  return flags;
}

}  // namespace halfwise
