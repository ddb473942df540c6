#include "cli/interrupt.h"

#include <unistd.h>

#include <string_view>
#include <tuple>

namespace halfwise {
namespace {

std::atomic<const CancellationToken*> trapped = nullptr;

void note_interrupt(int /*signal*/) {
  constexpr std::string_view kText = "\nhalfwise: stopping; Ctrl-C again stops at once\n";
  trapped.load()->cancel();
  std::ignore = write(STDERR_FILENO, kText.data(), kText.size());
}

}  // namespace

InterruptTrap::InterruptTrap(const CancellationToken& token) {
  trapped = &token;
  sigaction(SIGINT, nullptr, &before_);
  if (before_.sa_handler == SIG_IGN) return;  // as in a script's background job
  struct sigaction action {};
  action.sa_handler = note_interrupt;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

InterruptTrap::~InterruptTrap() { sigaction(SIGINT, &before_, nullptr); }

}  // namespace halfwise
