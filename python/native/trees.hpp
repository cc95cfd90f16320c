// Turns our trees into Python's values, and back. Both need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "load/read_tree.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::python {

namespace nb = nanobind;

/// The memory of tensors, which Python reaches through the buffer protocol.
using Block = detail::TensorBlock;

/// Takes the blocks of `tensors` over. `framework` is one of statedict/_frameworks.py, or None for
/// plain values.
nb::object to_python(const Checkpoint& checkpoint, detail::TreeTensors& tensors,
                     nb::handle framework);

/// A checkpoint whose tensors lie in Python's memory. It is valid while `owners` holds them.
Checkpoint from_python(nb::handle root, std::vector<nb::object>& owners);

/// Takes a new reference from Python's C API, or throws the error that null stands for.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A writable view, which Python must not keep.
inline nb::object memory_view(const void* data, std::size_t bytes) {
  return checked(PyMemoryView_FromMemory(static_cast<char*>(const_cast<void*>(data)),
                                         static_cast<Py_ssize_t>(bytes), PyBUF_WRITE));
}

/// A `str`, or `bytes` for what is not UTF-8.
nb::object text_to_python(std::string_view text);
nb::object shape_to_python(detail::Extents shape);

}  // namespace statedict::python
