#include "cli/cli.h"

#include <cstdio>

#include "cli/arguments.h"
#include "cli/progress_line.h"
#include "report/json.h"
#include "report/text.h"
#include "tensor/files.h"
#include "tensor/words.h"

namespace halfwise {
namespace {

enum Status : uint8_t { kPassed = 0, kMissed = 1, kBadInput = 2, kOurFault = 3 };

void check_json_path(const Arguments& arguments) {
  if (arguments.json.empty()) return;
  check_destination(arguments.job, arguments.json);
  const auto place = [](const std::filesystem::path& path) { return weakly_canonical(absolute(path)); };
  for (const std::filesystem::path& taken :
       {arguments.output, arguments.other, arguments.explain.observed, arguments.explain.observed_inputs}) {
    if (!taken.empty() && place(taken) == place(arguments.json)) {
      throw InputError("--json would overwrite '{}'; give it a path of its own", taken.string());
    }
  }
}

Status execute(Arguments arguments) {
  ProgressLine progress;
  arguments.job.progress = [&](const std::string& text) { progress.show(text); };
  check_json_path(arguments);
  const auto report = [&](const auto& result, bool passed) {
    progress.clear();
    std::fputs(printable(to_text(result)).c_str(), stdout);
    std::fflush(stdout);
    if (!arguments.json.empty()) write_file(arguments.json, to_json(result));
    return passed ? kPassed : kMissed;
  };
  const auto judged = [&](const auto& result) { return report(result, result.verdict.passed()); };
  if (arguments.command == "fix") return judged(fix(arguments.job, arguments.output));
  if (arguments.command == "compare") return judged(compare(arguments.job, arguments.other));
  if (arguments.command == "explain") return judged(explain(arguments.job, arguments.explain));
  if (arguments.command == "inspect") return report(inspect(arguments.job, arguments.tensor), true);
  return report(run(arguments.job, arguments.output, arguments.save_tensors), true);
}

Status complain(Status status, const std::string& message) {
  std::fputs(printable("halfwise: " + message + "\n").c_str(), stderr);
  return status;
}

}  // namespace

int run_cli(std::vector<std::string> arguments) {
  try {
    std::optional<Arguments> parsed = parse_arguments(std::move(arguments));
    return parsed ? execute(std::move(*parsed)) : kPassed;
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
