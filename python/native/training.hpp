// Ranks, background saves and a run's folder, for statedict/_ranks.py and _folder.py.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "statedict/detail/group.hpp"

namespace statedict::python {

/// `ranks` is a `Ranks` of statedict/_ranks.py, which the caller keeps alive, or None for no group.
std::shared_ptr<detail::Group> group_of(nanobind::handle ranks);

void bind_training(nanobind::module_& module);

}  // namespace statedict::python
