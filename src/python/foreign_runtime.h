#pragma once

#include <nanobind/nanobind.h>

namespace halfwise {

/// Hands foreign operators to a Python object that is like halfwise._foreign.Runtime, from now on.
void use_foreign_runtime(nanobind::object runtime);

}  // namespace halfwise
