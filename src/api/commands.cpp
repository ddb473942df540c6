#include "api/guarded.h"
#include "driver/run_command.h"
#include "graph/onnx_file.h"
#include "halfwise/halfwise.h"

namespace halfwise {
inline namespace v1 {
namespace {

Result result_of(Command command, const Options& options) {
  return guarded([&] {
    const Report report = run_command(command, options);
    return Result{report.passed, report.text, report.json,
                  report.model && options.output.empty() ? serialize_model(*report.model) : ""};
  });
}

}  // namespace

Result fix(const Options& options) { return result_of(Command::kFix, options); }
Result explain(const Options& options) { return result_of(Command::kExplain, options); }
Result compare(const Options& options) { return result_of(Command::kCompare, options); }

}  // namespace v1
}  // namespace halfwise
