#pragma once

#include <csignal>

namespace halfwise {

/// While it lives, the first Ctrl-C is only noted, and a second ends the process at once.
class InterruptTrap {
 public:
  InterruptTrap();
  ~InterruptTrap();
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;

  /// Throws Stopped, once, after a Ctrl-C.
  static void check();

 private:
  struct sigaction before_ {};
};

}  // namespace halfwise
