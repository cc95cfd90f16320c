// Comparing and verifying, for statedict/_checks.py.
#pragma once

#include <nanobind/nanobind.h>

namespace statedict::python {

void bind_checks(nanobind::module_& module);

}  // namespace statedict::python
