#pragma once

#include <atomic>
#include <memory>

namespace halfwise {
inline namespace v1 {

/// Ends a job after the sample that it is running. Copies share their state.
class CancellationToken {
 public:
  /// May be called from any thread, and from a signal handler.
  void cancel() const noexcept { *cancelled_ = true; }
  [[nodiscard]] bool is_cancelled() const noexcept { return *cancelled_; }

 private:
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace v1
}  // namespace halfwise
