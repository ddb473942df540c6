#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "cli/cli.h"
#include "python/foreign_runtime.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  module.attr("version") = HALFWISE_VERSION;
  module.def("use_foreign_runtime", &halfwise::use_foreign_runtime);
  // Arguments are bytes, since a path need not be UTF-8.
  module.def("run_cli", [](const std::vector<nb::bytes>& arguments) {
    std::vector<std::string> words;
    words.reserve(arguments.size());
    for (const nb::bytes& argument : arguments) words.emplace_back(argument.c_str(), argument.size());
    const nb::gil_scoped_release release;
    return halfwise::run_cli(std::move(words));
  });
}
