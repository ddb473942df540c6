#pragma once

#include <csignal>

#include "halfwise/cancellation.h"

namespace halfwise {

/// While it lives, the first Ctrl-C cancels the token, and a second ends the process at once.
class InterruptTrap {
 public:
  explicit InterruptTrap(const CancellationToken& token);
  ~InterruptTrap();
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;

 private:
  struct sigaction before_ {};
};

}  // namespace halfwise
