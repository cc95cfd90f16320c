#include "options.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "base/fail.hpp"
#include "base/named_limits.hpp"
#include "gil.hpp"
#include "keywords.inc"
#include "statedict/compare.hpp"
#include "statedict/remote.hpp"
#include "statedict/save.hpp"

namespace statedict::python {
namespace {

namespace nb = nanobind;
using namespace detail;

// There is one `take` for each type of option that needs more than nanobind's own conversion. Each
// returns false for a value of the wrong type.
template <class T>
bool take(nb::handle given, T& option) {
  return nb::try_cast(given, option);
}

bool take(nb::handle given, bool& option) {
  const int truth = PyObject_IsTrue(given.ptr());
  if (truth < 0) throw nb::python_error();
  option = truth != 0;
  return !nb::isinstance<nb::str>(given);
}

bool take(nb::handle given, Strings& option) {
  if (nb::isinstance<nb::str>(given)) return take(given, option.emplace_back());
  return take<std::vector<std::string>>(given, option);
}

bool take(nb::handle given, Remap& option) {
  if (nb::isinstance<nb::dict>(given))
    return take<Remap>(nb::borrow<nb::dict>(given).items(), option);
  if (!nb::isinstance<nb::list>(given)) return false;
  // Text of two letters would pass for a pair.
  for (const nb::handle rule : given) {
    if (nb::isinstance<nb::str>(rule)) return false;
  }
  return take<Remap>(given, option);
}

bool take(nb::handle given, std::function<bool(const Entry&)>& option) {
  option = [given](const Entry& entry) {
    const WithGil gil;
    return static_cast<bool>(nb::bool_(call(given, entry)));
  };
  return true;
}

bool take(nb::handle given, std::optional<DType>& option) {
  std::string name;
  if (!take(given, name)) return false;
  option = parse_dtype(name);
  if (!option)
    fail(ErrorKind::invalid_argument,
         "'{}' is no dtype; use one such as float16, bfloat16 or float32", printable(name));
  return true;
}

bool take(nb::handle given, std::optional<Format>& option) {
  constexpr auto kFormats = std::to_array<std::pair<std::string_view, Format>>(
      {{"pytorch", Format::pytorch},
       {"safetensors", Format::safetensors},
       {"npz", Format::npz},
       {"npy", Format::npy},
       {"gguf", Format::gguf},
       {"delta", Format::delta},
       {"pytorch-distributed", Format::pytorch_distributed}});
  std::string name;
  if (!take(given, name)) return false;
  std::vector<std::string> known;
  for (const auto& [text, format] : kFormats) {
    if (text == name) option = format;
    known.emplace_back(text);
  }
  if (!option)
    fail(ErrorKind::invalid_argument, "unknown format '{}'; use one of {}", printable(name),
         list_text(known));
  return true;
}

bool take(nb::handle given, Limits& option) {
  std::map<std::string, std::uint64_t> values;
  if (!take(given, values)) return false;
  for (const auto& [name, value] : values) {
    const auto* const limit = std::ranges::find(kNamedLimits, name, &NamedLimit::name);
    if (limit == kNamedLimits.end()) {
      fail(ErrorKind::invalid_argument, "{} is no limit; use one of {}", printable(name),
           limit_names());
    }
    option.*limit->member = value;
  }
  return true;
}

bool take(nb::handle given, CheckpointSource& option) {
  if (nb::isinstance<Checkpoint>(given)) return take(given, option.emplace<Checkpoint>());
  std::filesystem::path path;
  if (!take(given, path)) return false;
  option = remote::store(path);
  return true;
}

// An option that is absent or None keeps its default.
template <class T>
void take_keyword(const nb::dict& keywords, const char* name, T& option) {
  const nb::handle given = PyDict_GetItemString(keywords.ptr(), name);
  if (given.is_valid() && !given.is_none() && !take(given, option)) {
    nb::raise_type_error("%s cannot be %s", name, nb::repr(given).c_str());
  }
}

#define STATEDICT_OPTION(name) take_keyword(keywords, #name, options.name);

void take_all(const nb::dict& keywords, OpenOptions& options) { STATEDICT_OpenKeywords; }

void take_all(const nb::dict& keywords, LoadOptions& options) {
  STATEDICT_SelectKeywords;
  STATEDICT_SharedKeywords;
  STATEDICT_LoadIntoKeywords;
  STATEDICT_OPTION(verify_checksums);  // It is one keyword with that of `open`.
  options.progress = interruptible();
}

void take_all(const nb::dict& keywords, SaveOptions& options) {
  STATEDICT_SelectKeywords;
  STATEDICT_SharedKeywords;
  STATEDICT_SaveKeywords;
  options.progress = interruptible();
}

void take_all(const nb::dict& keywords, CompareOptions& options) {
  STATEDICT_SelectKeywords;
  STATEDICT_CompareKeywords;
  STATEDICT_OPTION(verify_checksums);
  options.progress = interruptible();
}

#undef STATEDICT_OPTION

template <class Options>
void bind_struct(nb::module_& module, const char* name) {
  nb::class_<Bound<Options>>(module, name)
      .def("__init__", [](Bound<Options>* self, const nb::dict& keywords) {
        Options options;
        take_all(keywords, options);
        new (self) Bound<Options>{std::move(options), keywords};
      });
}

}  // namespace

// Taking the GIL may mean a wait, so it looks only now and then.
Progress interruptible() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()](std::uint64_t, std::uint64_t) mutable {
    if (Clock::now() - last < std::chrono::milliseconds(100)) return;
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last = Clock::now();
  };
}

void bind_options(nb::module_& module) {
  bind_struct<OpenOptions>(module, "OpenOptions");
  bind_struct<LoadOptions>(module, "LoadOptions");
  bind_struct<SaveOptions>(module, "SaveOptions");
  bind_struct<CompareOptions>(module, "CompareOptions");
}

}  // namespace statedict::python
