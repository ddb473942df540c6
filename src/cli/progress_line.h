#pragma once

#include <chrono>
#include <string>

namespace halfwise {

/// Shows progress on stderr, and nothing for a job that ends quickly. A terminal gets one line that is rewritten,
/// and a log gets a line every few seconds.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine() { clear(); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void show(const std::string& text);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;
  bool terminal_;
  bool showing_ = false;
  Clock::time_point start_ = Clock::now();
  double next_second_ = 0.5;
};

}  // namespace halfwise
