#pragma once

#include <fmt/core.h>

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

/// A fault of halfwise itself, or of a library under it. Exit status 3.
class InternalError : public std::logic_error {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> text, Args&&... args)
      : std::logic_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

}  // namespace halfwise
