// The option structs as Python classes, each made from a dict of keywords.
#pragma once

#include <nanobind/nanobind.h>

#include "statedict/load.hpp"

namespace statedict::python {

/// It keeps alive what the options' callbacks refer to, so that copies of those need no GIL.
template <class Options>
struct Bound : Options {
  nanobind::object keywords;
};

/// Lets Ctrl-C cancel.
Progress interruptible();

void bind_options(nanobind::module_& module);

}  // namespace statedict::python
