// Loads into memory that Python owns, for statedict/_in_place.py.
#pragma once

#include <nanobind/nanobind.h>

namespace statedict::python {

void bind_in_place(nanobind::module_& module);

}  // namespace statedict::python
