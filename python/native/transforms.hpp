// The functions of `sd::transform`, for statedict/transform.py.
#pragma once

#include <nanobind/nanobind.h>

namespace statedict::python {

void bind_transforms(nanobind::module_& module);

}  // namespace statedict::python
