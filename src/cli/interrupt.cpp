#include "cli/interrupt.h"

#include <unistd.h>

#include <atomic>
#include <string_view>
#include <tuple>

#include "base/error.h"

namespace halfwise {
namespace {

std::atomic<bool> is_interrupted = false;

void note_interrupt(int /*signal*/) {
  constexpr std::string_view kText = "\nhalfwise: stopping; Ctrl-C again stops at once\n";
  is_interrupted = true;
  std::ignore = write(STDERR_FILENO, kText.data(), kText.size());
}

}  // namespace

InterruptTrap::InterruptTrap() {
  sigaction(SIGINT, nullptr, &before_);
  if (before_.sa_handler == SIG_IGN) return;  // as in a script's background job
  struct sigaction action {};
  action.sa_handler = note_interrupt;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

InterruptTrap::~InterruptTrap() { sigaction(SIGINT, &before_, nullptr); }

void InterruptTrap::check() {
  if (is_interrupted.exchange(false)) throw Cancelled(Cancelled::By::kUser);
}

}  // namespace halfwise
