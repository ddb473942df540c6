#include "driver/run_command.h"

#include "base/files.h"
#include "commands/overwrite_guard.h"
#include "driver/check_options.h"
#include "ops/foreign.h"
#include "report/html.h"
#include "report/json.h"
#include "report/text.h"

namespace halfwise {
namespace {

template <class Result>
Report report_of(const Result& result, bool passed = true) {
  return {passed, to_text(result), to_json(result)};
}

template <class Result>
Report judged(const Result& result) {
  result.verdict.require_evidence();
  return report_of(result, result.verdict.passed());
}

/// Nothing if the command judges the model against its own FP32 reference, and so needs a session.
std::optional<Report> without_reference(Command command, const Options& options) {
  if (command == Command::kBench) return report_of(bench(options));
  if (command == Command::kBuild) return report_of(build(options));
  if (command == Command::kInspect) return report_of(inspect(options));
  if (command == Command::kRun) {
    const RunResult result = run(options);
    return report_of(result, result.passed());
  }
  if (command != Command::kCompare) return std::nullopt;
  if (names_arrays(options.model.path)) return judged(compare_saved(options));
  if (names_arrays(options.other.path))
    throw InputError(
        "'{}' is not a model; give saved outputs as --load-outputs, or to `halfwise explain` as --observed",
        options.other.path.string());
  return options.load_outputs.empty() ? std::nullopt : std::optional(judged(compare_with_saved(options)));
}

/// `other` becomes the model that was judged, if that is not the session's in plain precision.
Report with_reference(Command command, const Session& session, const Options& options,
                      std::optional<LoadedFile>& other) {
  if (command == Command::kExplain) return judged(explain(session, options, other));
  if (command == Command::kCompare) return judged(compare(session, options, other));
  if (command == Command::kVerify) {
    const Verification result = verify(session, options, other);
    Report report = report_of(result, result.passed());
    report.is_checked = result.comparison.has_value();
    return report;
  }
  const FixResult result = fix(session, options);
  Report report = report_of(result, result.passed());
  if (!result.passed()) return report;
  other = {result.file_name(), result.mixed};
  report.model = session.adaptation().completed(result.mixed);
  return report;
}

TensorStatistics charts_for(Command command, const Session& session, Options options,
                            const std::optional<LoadedFile>& other) {
  if (other && other->engine) return {};
  if (command == Command::kFix) options.keep_fp32 = options.force_low = {};
  try {
    return measure_tensor_statistics(session, options, other);
  } catch (const InputError& error) {
    session.monitor.warn(fmt::format("the page has no charts, because {}", error.what()));
    return {};
  }
}

}  // namespace

MemoryLimit begin_command(Command command, const Options& options) {
  check_options(command, options);
  check_destinations(options);
  for (const std::string& library : options.custom_ops) load_custom_operators(library);
  return MemoryLimit(options.max_memory.value_or(std::numeric_limits<size_t>::max()));
}

Report run_command(Command command, const Options& options, const Session* shared,
                   const std::function<void(const Report&)>& announce) {
  const Monitor monitor = monitor_of(options);
  const MemoryLimit limit = begin_command(command, options);
  const auto publish = [&](const Report& report, const std::function<TensorStatistics()>& charts) {
    if (announce) announce(report);
    if (options.cancellation.is_cancelled()) throw Cancelled(Cancelled::By::kUser);
    if (!options.json.empty()) write_file(options.json, report.json);
    if (!options.html.empty()) write_file(options.html, to_html(report.text, report.json, charts()));
  };
  std::optional<Report> report;
  std::optional<Session> session;
  std::optional<LoadedFile> other;
  try {
    report = without_reference(command, options);
    if (!report) {
      session = shared != nullptr ? *shared : open_session(load_to_judge(options.model, options), options);
      session->monitor = monitor;
      protect_data(options, session->model());
      if (!options.other.empty()) other = load_beside(*session, options.other, options, command == Command::kCompare);
      report = with_reference(command, *session, options, other);
    }
  } catch (const NotChecked& reason) {
    publish({false, fmt::format("NOT CHECKED: {}.\n", reason.finding()),
             to_json(kCommandNames[static_cast<size_t>(command)], reason)},
            [] { return TensorStatistics(); });
    throw;
  }
  publish(*report, [&] { return session ? charts_for(command, *session, options, other) : TensorStatistics(); });
  return std::move(*report);
}

}  // namespace halfwise
