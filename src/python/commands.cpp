// fix, explain and compare, alone or on a Session.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/shell.h"
#include "base/text.h"
#include "commands/loading.h"
#include "driver/run_command.h"
#include "graph/onnx_file.h"
#include "python/bindings.h"
#include "python/keywords.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

Command command_named(const std::string& name) {
  return static_cast<Command>(std::ranges::find(kCommandNames, name) - kCommandNames.begin());
}

/// Runs `work` without the GIL. Python sees a signal only when it is asked, so it is asked at each step, and what a
/// handler raises cancels the job.
template <class Work>
auto released(Options& options, nb::handle progress, nb::handle warn, Work work) {
  std::exception_ptr raised;
  options.cancellation = {};
  options.progress = [&](const std::string& text) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) {
      raised = std::make_exception_ptr(nb::python_error());
      options.cancellation.cancel();
    } else if (!progress.is_none()) {
      progress(to_str(text));
    }
  };
  options.warn = [warn](const std::string& text) {
    const nb::gil_scoped_acquire acquire;
    warn(to_str(text));
  };
  try {
    const nb::gil_scoped_release release;
    return work();
  } catch (const Cancelled&) {
    if (raised) std::rethrow_exception(raised);
    PyErr_SetNone(PyExc_KeyboardInterrupt);  // it ended a --check command
    throw nb::python_error();
  }
}

nb::object to_model_proto(const Model& model) {
  const nb::module_ onnx = nb::module_::import_("onnx");
  if (fits_one_file(model)) {
    const std::string bytes = serialize_model(model);
    return onnx.attr("load_from_string")(nb::bytes(bytes.data(), bytes.size()));
  }
  const TemporaryFolder folder;  // protobuf parses no more than 2 GB, but takes external data
  save_model(model, folder.path() / "mixed.onnx");
  return onnx.attr("load")((folder.path() / "mixed.onnx").string());
}

struct SharedSession {
  KeywordOptions keywords;
  Session session;
};

SharedSession open_shared(const nb::dict& keywords, nb::handle warn) {
  KeywordOptions given;
  given.set(Command::kCompare, KeywordOptions::kSession, keywords);
  const Options& options = given.options;
  Session session = released(given.options, nb::none(), warn, [&] {
    const MemoryLimit limit = begin_command(Command::kCompare, options);
    return open_session(load_to_judge(options.model, options), options);
  });
  // From here on, the bytes only say that the model is not in a file.
  if (!options.model.bytes.empty()) given.options.model.bytes = "read";
  return {std::move(given), std::move(session)};
}

nb::tuple call(const std::string& name, const SharedSession* shared, const nb::dict& keywords, nb::handle progress,
               nb::handle warn) {
  const Command command = command_named(name);
  KeywordOptions given = shared != nullptr ? shared->keywords : KeywordOptions();
  given.set(command, shared != nullptr ? KeywordOptions::kCall : KeywordOptions::kBoth, keywords);
  const Options& options = given.options;
  if (shared != nullptr && !options.load_outputs.empty())
    throw nb::type_error("a Session has its own reference; give load_outputs to halfwise.compare");
  const auto announce = [&](const Report& report) {
    if (options.cancellation.is_cancelled()) options.warn(printable(report.text));
  };
  const Report report = released(given.options, progress, warn, [&] {
    return run_command(command, options, shared != nullptr ? &shared->session : nullptr, announce);
  });
  return nb::make_tuple(to_str(printable(report.text)), to_str(report.json),
                        report.model && options.output.empty() ? to_model_proto(*report.model) : nb::none());
}

std::vector<std::string> keywords_of(const std::string& name, bool of_session) {
  Options options;
  std::vector<std::string> names;
  for (const Flag& flag : KeywordOptions::flags_of(
           command_named(name), of_session ? KeywordOptions::kSession : KeywordOptions::kCall, options)) {
    if (*flag.group != 0) names.push_back(flag.keyword());
  }
  return names;
}

}  // namespace

void bind_commands(nb::module_& module) {
  nb::class_<SharedSession>(module, "Session").def(nb::new_(&open_shared));
  module.def("call", &call, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("keywords", &keywords_of);
}

}  // namespace halfwise
