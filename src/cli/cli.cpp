#include "cli/cli.h"

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/text.h"
#include "cli/arguments.h"
#include "cli/interrupt.h"
#include "cli/peer_flags.h"
#include "cli/progress_line.h"
#include "driver/run_command.h"

namespace halfwise {
namespace {

enum Status : uint8_t { kPassed = 0, kMissed = 1, kBadInput = 2, kOurFault = 3, kInterrupted = 128 + SIGINT };

void tell(const std::string& message) { std::fputs(printable("halfwise: " + message + "\n").c_str(), stderr); }

/// The verdict's first word is green or red, on a terminal only.
std::string coloured(std::string text) {
  const char* terminal = std::getenv("TERM");
  const char* no_colour = std::getenv("NO_COLOR");
  if (isatty(STDOUT_FILENO) == 0 || (no_colour != nullptr && *no_colour != 0) ||
      (terminal != nullptr && std::string_view(terminal) == "dumb"))
    return text;
  if (!text.starts_with("PASSED") && !text.starts_with("FAILED")) return text;
  text.insert(text.find('D') + 1, "\033[0m");
  return (text[0] == 'P' ? "\033[1;32m" : "\033[1;31m") + text;
}

Status respond(const std::vector<std::string>& words) {
  const Translation translation = translate_peer_flags(words);
  if (translation.changed) {
    std::vector<std::string> shown(translation.words.size());
    std::ranges::transform(translation.words, shown.begin(), shell_word);
    tell(fmt::format("read as `halfwise {}`{}{}", fmt::join(shown, " "),
                     translation.ignored.empty() ? "" : "; of no effect here: ", fmt::join(translation.ignored, " ")));
  }
  Options options;
  const std::optional<Command> command = parse_arguments(translation.words, options);
  if (!command) return kPassed;
  ProgressLine progress;
  std::optional<InterruptTrap> trap;
  if (command == Command::kFix) trap.emplace(options.cancellation);
  options.progress = [&](const std::string& text) { progress.show(text); };
  options.warn = [&](const std::string& text) {
    progress.clear();
    tell("warning: " + text);
  };
  const auto print = [&](const Report& report) {
    progress.clear();
    if (std::fputs(coloured(printable(report.text)).c_str(), stdout) < 0 || std::fflush(stdout) != 0)
      throw InputError("cannot print the result: {}; send it to a place with room", std::strerror(errno));
  };
  const Report report = run_command(*command, options, nullptr, print);
  if (!report.is_checked) return kBadInput;
  return report.passed ? kPassed : kMissed;
}

Status complain(Status status, const std::string& message) {
  tell(message);
  return status;
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then an error like a full disk
  // A large graph's programs are millions of small blocks, and tidying glibc's fast bins took a quarter of the time.
  mallopt(M_MXFAST, 0);
  try {
    return respond(arguments);
  } catch (const Cancelled&) {
    std::raise(SIGINT);  // so that a shell script around us stops too
    return kInterrupted;
  } catch (const InputError& error) {
    return complain(kBadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return complain(kBadInput,
                    fmt::format("cannot use '{}': {}; check the path", error.path1().string(), error.code().message()));
  } catch (const std::bad_alloc&) {
    return complain(kBadInput, "out of memory; use smaller samples or a larger machine");
  } catch (const std::exception& error) {
    return complain(kOurFault,
                    fmt::format("internal error: {}. This is a fault in halfwise; please report it", error.what()));
  }
}

}  // namespace halfwise
