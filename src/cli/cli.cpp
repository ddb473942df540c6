#include "cli/cli.h"

#include <cstdio>

#include "cli/arguments.h"
#include "cli/progress_line.h"
#include "ops/foreign.h"
#include "report/json.h"
#include "report/plan_file.h"
#include "report/text.h"
#include "tensor/files.h"
#include "tensor/words.h"

namespace halfwise {
namespace {

enum Status : uint8_t { kPassed = 0, kMissed = 1, kBadInput = 2, kOurFault = 3 };

/// No file that is written may be one that is read, or another that is written.
void check_paths(const Arguments& arguments) {
  using Path = std::filesystem::path;
  const auto place = [](const Path& path) { return weakly_canonical(absolute(path)); };
  std::vector<Path> taken = {
      arguments.other, arguments.explain.observed,   arguments.explain.observed_inputs, arguments.fix.observed_model,
      arguments.plan,  arguments.job.criteria.labels};
  for (const auto& [flag, path] :
       {std::pair("-o", arguments.output), {"--save-plan", arguments.save_plan}, {"--json", arguments.json}}) {
    if (path.empty()) continue;
    if (path != arguments.output) check_destination(arguments.job, path);
    for (const Path& other : taken) {
      if (!other.empty() && place(other) == place(path))
        throw InputError("{} would overwrite '{}'; give it a path of its own", flag, other.string());
    }
    taken.push_back(path);
  }
}

Status execute(Arguments arguments) {
  ProgressLine progress;
  arguments.job.progress = [&](const std::string& text) { progress.show(text); };
  check_paths(arguments);
  arguments.job.warn = [&](const std::string& text) {
    progress.clear();
    std::fputs(printable("halfwise: warning: " + text + "\n").c_str(), stderr);
  };
  for (const std::string& library : arguments.custom_ops) load_custom_operators(library);
  const auto report = [&](const auto& result, bool passed) {
    progress.clear();
    std::fputs(printable(to_text(result)).c_str(), stdout);
    std::fflush(stdout);
    if (!arguments.json.empty()) write_file(arguments.json, to_json(result));
    return passed ? kPassed : kMissed;
  };
  const auto judged = [&](const auto& result) { return report(result, result.verdict.passed()); };
  if (arguments.command == "fix") {
    if (!arguments.plan.empty()) arguments.fix.plan = load_plan(arguments.plan);
    const FixResult result = fix(arguments.job, arguments.fix);
    if (result.passed() && !arguments.save_plan.empty()) write_file(arguments.save_plan, plan_text(result.plan));
    return report(result, result.passed());
  }
  if (arguments.command == "bench") return report(bench(arguments.job, arguments.profile), true);
  if (arguments.command == "build") return report(build(arguments.job, arguments.range, arguments.output), true);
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
