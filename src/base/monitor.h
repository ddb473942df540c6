#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "base/error.h"
#include "halfwise/cancellation.h"

namespace halfwise {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// How a long job is watched and ended.
struct Monitor {
  std::function<void(const std::string&)> on_progress = {};
  std::function<void(const std::string&)> on_warning = {};
  CancellationToken cancellation = {};
  std::optional<double> time_limit = {};  // in seconds from `start`
  Clock::time_point start = Clock::now();

  /// Marks the start of a piece of work. Throws Cancelled if the job is not to go on.
  void step(const std::string& text) const {
    if (on_progress) on_progress(text);
    if (cancellation.is_cancelled()) throw Cancelled(Cancelled::By::kUser);
    if (time_limit && seconds_since(start) > *time_limit) throw Cancelled(Cancelled::By::kTimeLimit);
  }

  void warn(const std::string& text) const {
    if (on_warning) on_warning(text);
  }
};

}  // namespace halfwise
