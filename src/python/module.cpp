#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/execute.h"
#include "measure/reference.h"
#include "python/arrays.h"
#include "python/cuda_libraries.h"
#include "python/foreign_runtime.h"
#include "runtime/tuning.h"

namespace halfwise {
namespace {

namespace nb = nanobind;

/// Arguments are bytes, since a path need not be UTF-8.
std::vector<std::string> words_of(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) words.emplace_back(argument.c_str(), argument.size());
  return words;
}

nb::str text_of(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

nb::list runs_of(const Metric::Runs& runs) {
  nb::list list;
  for (const std::vector<NamedTensor>& run : runs) {
    const nb::dict arrays;
    for (const auto& [name, tensor] : run) arrays[text_of(name)] = to_python(tensor);
    list.append(arrays);
  }
  return list;
}

Arguments arguments_of(const std::vector<nb::bytes>& words) {
  std::optional<Arguments> arguments = parse_arguments(words_of(words));
  if (!arguments) throw InputError("--help and --version are for the command line; leave them out");
  return std::move(*arguments);
}

nb::tuple answer(const std::vector<nb::bytes>& words, nb::handle warn, nb::handle metric, double least) {
  Arguments arguments = arguments_of(words);
  // A long job reports its progress often, which is when Ctrl-C is noticed.
  std::exception_ptr raised;
  arguments.job.progress = [&](const std::string&) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() == 0) return;
    raised = std::make_exception_ptr(nb::python_error());
    throw Cancelled(Cancelled::By::kUser);
  };
  arguments.job.warn = [warn](const std::string& text) {
    const nb::gil_scoped_acquire acquire;
    warn(text_of(text));
  };
  if (!metric.is_none()) {
    const auto score = [metric](const Metric::Runs& outputs, const Metric::Runs& reference) {
      const nb::gil_scoped_acquire acquire;
      return nb::cast<double>(metric(runs_of(outputs), runs_of(reference)));
    };
    arguments.job.criteria.metrics.push_back({.kind = Metric::Kind::kFunction, .least = least, .function = score});
  }
  Answer result;
  try {
    const nb::gil_scoped_release release;
    const auto say = arguments.job.warn;
    result = execute(std::move(arguments), [&](const Answer& given) {
      if (given.interrupted) say(printable(given.text));
    });
  } catch (const Cancelled&) {
    if (raised) std::rethrow_exception(raised);
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }
  return nb::make_tuple(text_of(printable(result.text)), text_of(result.json));
}

/// A model as `halfwise run` takes it, kept ready. It runs one sample at a time.
class Session {
 public:
  explicit Session(const JobOptions& options) : job_(options, Job::Needs::kNoSamples), execution_(job_) {}

  [[nodiscard]] std::string device() const { return std::string(job_.devices.chosen().kind()); }

  [[nodiscard]] nb::list ports(bool of_inputs) const {
    nb::list list;
    for (const Port& port : of_inputs ? job_.model.graph.inputs : job_.model.graph.outputs) {
      nb::list shape;
      for (const Axis& axis : port.shape.value_or(std::vector<Axis>{}))
        shape.append(axis.size ? nb::cast(*axis.size) : nb::object(text_of(axis.name)));
      list.append(nb::make_tuple(text_of(port.name), text_of(name_of(port.dtype)),
                                 port.shape ? nb::object(nb::tuple(shape)) : nb::none()));
    }
    return list;
  }

  nb::list run(const nb::dict& feed) {
    std::vector<NamedTensor> arrays;
    for (const auto& [name, array] : feed) arrays.push_back({nb::cast<std::string>(name), from_python(array)});
    std::vector<Tensor> outputs;
    {
      const nb::gil_scoped_release release;
      const std::scoped_lock lock(mutex_);
      const std::vector<Tensor> inputs = bind_inputs(arrays, job_.model.graph.inputs, "the inputs");
      if (job_.engine) job_.engine->range.check(job_.model.graph.inputs, shapes_of(inputs));
      outputs = execution_.runner.run(inputs);
    }
    nb::list list;
    for (const Tensor& output : outputs) list.append(to_python(output));
    return list;
  }

 private:
  Job job_;
  Execution execution_;
  std::mutex mutex_;
};

void raise_as(const char* name, const char* message) {
  PyErr_SetObject(nb::module_::import_("halfwise._results").attr(name).ptr(), text_of(printable(message)).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    raise_as("InputError", error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    raise_as("InputError", error.what());
  } catch (const InternalError& error) {
    raise_as("InternalError", error.what());
  }
}

}  // namespace
}  // namespace halfwise

NB_MODULE(_core, module) {
  using namespace halfwise;
  nb::register_exception_translator(translate);
  bind_cuda_libraries(module);
  module.attr("version") = HALFWISE_VERSION;
  module.def("use_foreign_runtime", &use_foreign_runtime);
  module.def("run_cli", [](const std::vector<nb::bytes>& arguments) {
    const std::vector<std::string> words = words_of(arguments);
    const nb::gil_scoped_release release;
    return run_cli(words);
  });
  module.def("answer", &answer, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Session>(module, "Session")
      .def("__init__",
           [](Session* self, const std::vector<nb::bytes>& words) {
             const Arguments arguments = arguments_of(words);
             const nb::gil_scoped_release release;
             new (self) Session(arguments.job);
           })
      .def("device", &Session::device)
      .def("ports", &Session::ports)
      .def("run", &Session::run);
}
