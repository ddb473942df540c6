// The parts of the extension module.
#pragma once

#include <nanobind/nanobind.h>

namespace halfwise {

void bind_commands(nanobind::module_& module);
void bind_engine(nanobind::module_& module);
void bind_providers();

}  // namespace halfwise
