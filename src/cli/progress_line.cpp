#include "cli/progress_line.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "base/text.h"

namespace halfwise {

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressLine::show(const std::string& text) {
  constexpr size_t kWidest = 70;  // a line that wraps cannot be rewritten
  const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
  if (elapsed < next_second_) return;
  next_second_ = elapsed + (terminal_ ? 0.1 : 3);
  clear();
  const std::string line =
      fmt::format("[{:4.0f} s] {}", elapsed, printable(terminal_ ? text.substr(0, kWidest) : text + "\n"));
  std::fputs(line.c_str(), stderr);
  showing_ = terminal_;
}

void ProgressLine::clear() {
  if (showing_) std::fputs("\r\033[K", stderr);
  showing_ = false;
}

}  // namespace halfwise
