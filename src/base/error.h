#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

namespace halfwise {

/// The user can mend this: a bad file, flag or input. The message names the cause and the next step. Exit status 2.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

/// Ends a job early; see Monitor.
struct Cancelled : std::exception {
  enum class By : uint8_t { kUser, kTimeLimit };

  explicit Cancelled(By given) : by(given) {}
  [[nodiscard]] const char* what() const noexcept override { return "interrupted"; }

  By by;
};

/// A fault of halfwise itself, or of a library under it. Exit status 3.
class InternalError : public std::logic_error {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> text, Args&&... args)
      : std::logic_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

}  // namespace halfwise
