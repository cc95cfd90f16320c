// Opening, loading and saving, for statedict/_files.py.
#pragma once

#include <nanobind/nanobind.h>

namespace statedict::python {

void bind_files(nanobind::module_& module);

}  // namespace statedict::python
