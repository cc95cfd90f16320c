// Carries the library's errors into Python, and back.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>

namespace statedict::python {

/// nanobind's translator of exceptions.
void translate(const std::exception_ptr& thrown, void* payload);

/// Does `work` with the GIL, on any thread. A `statedict.Error` that it raises is an `Error`
/// again, so that the library can tell damage from other failures.
void call_back(const std::function<void()>& work);

}  // namespace statedict::python
