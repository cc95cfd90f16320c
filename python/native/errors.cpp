#include "errors.hpp"

#include <array>

#include "gil.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

constexpr auto kKindNames = std::to_array<std::pair<ErrorKind, std::string_view>>(
    {{ErrorKind::io, "io"},
     {ErrorKind::unsupported, "unsupported"},
     {ErrorKind::corrupt, "corrupt"},
     {ErrorKind::checksum, "checksum"},
     {ErrorKind::not_found, "not_found"},
     {ErrorKind::mismatch, "mismatch"},
     {ErrorKind::range, "range"},
     {ErrorKind::limit, "limit"},
     {ErrorKind::invalid_argument, "invalid_argument"},
     {ErrorKind::device, "device"}});

nb::object of_data_module(const char* name) {
  return nb::module_::import_("statedict._data").attr(name);
}

}  // namespace

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string_view what = error.what();
    std::string_view kind = "no_such_file";
    for (const auto& [known, name] : kKindNames) {
      if (known == error.kind() && !error.is_no_such_file()) kind = name;
    }
    const nb::object made =
        call(of_data_module("make_error"), text_to_python(kind),
             checked(PyUnicode_DecodeUTF8(what.data(), std::ssize(what), "backslashreplace")));
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

void call_back(const std::function<void()>& work) {
  const WithGil gil;
  try {
    work();
  } catch (const nb::python_error& error) {
    if (!error.matches(of_data_module("Error"))) throw;
    const nb::str kind(nb::getattr(error.value(), "kind", nb::none()));
    for (const auto& [known, name] : kKindNames) {
      if (name == kind.c_str()) throw Error(known, nb::str(error.value()).c_str());
    }
    throw;
  }
}

}  // namespace statedict::python
