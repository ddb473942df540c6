#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "schedule/schedule.h"

namespace halfwise::cpu {

/// Runs one step, given the addresses of its views' first elements. False if it met an index that is out of range.
using Task = std::function<bool(std::span<const std::byte* const> inputs, std::byte* output)>;

/// Below this many elements, waking other threads costs more than it saves.
constexpr int64_t kParallelElements = 1 << 14;

Task make_task(const kernel::Map& map, const Step& step);
Task make_task(const kernel::Gather& gather, const Step& step);
Task make_task(const kernel::Scatter& scatter, const Step& step);
Task make_task(const kernel::Scan& scan, const Step& step);
Task make_task(const kernel::Sort& sort, const Step& step);

inline Task make_task(const kernel::Host& /*host*/, const Step& step) {
  return [step](std::span<const std::byte* const> inputs, std::byte* output) {
    run_on_host(step, inputs, output);
    return true;
  };
}

}  // namespace halfwise::cpu
