// statedict._native. The package wraps it, and alone gives the public names and their defaults.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <sstream>

#include "base/fail.hpp"
#include "base/named_limits.hpp"
#include "base/text.hpp"
#include "gil.hpp"
#include "io/local_store.hpp"
#include "rules/select.hpp"
#include "statedict/average.hpp"
#include "statedict/channel.hpp"
#include "statedict/remote.hpp"
#include "statedict/save.hpp"
#include "transforms.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;
using Words = std::vector<std::string>;
using ReleasesGil = nb::call_guard<WithoutGil>;

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

// Lets Ctrl-C cancel. Taking the GIL may mean a wait, so it looks only now and then.
Progress interruptible() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()](std::uint64_t, std::uint64_t) mutable {
    if (Clock::now() - last < std::chrono::milliseconds(100)) return;
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last = Clock::now();
  };
}

const char* kind_name(ErrorKind kind) {
  switch (kind) {  // clang-format off
    case ErrorKind::io: return "io";
    case ErrorKind::unsupported: return "unsupported";
    case ErrorKind::corrupt: return "corrupt";
    case ErrorKind::checksum: return "checksum";
    case ErrorKind::not_found: return "not_found";
    case ErrorKind::mismatch: return "mismatch";
    case ErrorKind::range: return "range";
    case ErrorKind::limit: return "limit";
    case ErrorKind::invalid_argument: return "invalid_argument";
    case ErrorKind::device: return "device";
  }  // clang-format on
  return "unknown";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string_view what = error.what();
    const nb::object made =
        nb::module_::import_("statedict._data")
            .attr("make_error")(
                kind_name(error.kind()),
                checked(PyUnicode_DecodeUTF8(what.data(), std::ssize(what), "backslashreplace")));
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

template <class T>
T member(nb::handle options, const char* name) {
  T value{};
  if (!nb::try_cast(nb::object(options[name]), value)) {
    nb::raise_type_error("%s cannot be %s", name, nb::repr(nb::object(options[name])).c_str());
  }
  return value;
}

// The options that load and save share.
SaveOptions common_options(nb::handle given) {
  SaveOptions options{.top_level_key = member<std::optional<std::string>>(given, "top_level_key"),
                      .include = member<Words>(given, "include"),
                      .names = member<Words>(given, "names"),
                      .exclude = member<Words>(given, "exclude"),
                      .remap = member<Remap>(given, "remap"),
                      .compact_indices = member<bool>(given, "compact_indices"),
                      .transforms = member<std::vector<Transform>>(given, "transforms"),
                      .threads = member<unsigned>(given, "threads"),
                      .progress = interruptible()};
  // The caller's options keep the function alive, so that copies of this one need no GIL.
  if (const nb::handle where = nb::object(given["where"]); !where.is_none()) {
    options.where = [where](const Entry& entry) {
      const WithGil gil;
      return static_cast<bool>(nb::bool_(where(entry)));
    };
  }
  if (const auto name = member<std::optional<std::string>>(given, "precision")) {
    options.precision = parse_dtype(*name);
    if (!options.precision) fail(ErrorKind::invalid_argument, "{} is no dtype", printable(*name));
  }
  return options;
}

Checkpoint open_source(nb::handle given) {
  OpenOptions options{.verify_checksums = member<bool>(given, "verify_checksums"),
                      .dequantize = member<bool>(given, "dequantize"),
                      .recover_names = member<bool>(given, "recover_names")};
  for (const auto& [name, value] : member<std::map<std::string, std::uint64_t>>(given, "limits")) {
    const auto* const limit = std::ranges::find(kNamedLimits, name, &NamedLimit::name);
    if (limit == kNamedLimits.end()) {
      fail(ErrorKind::invalid_argument, "{} is no limit; use one of {}", printable(name),
           limit_names());
    }
    options.limits.*limit->member = value;
  }
  if (const nb::object source = given["source"]; nb::isinstance<nb::bytes>(source)) {
    const auto held = nb::borrow<nb::bytes>(source);
    const std::span bytes(static_cast<const std::byte*>(held.data()), held.size());
    return without_gil([&] { return open(bytes, options); });
  }
  const auto path = member<std::filesystem::path>(given, "source");
  return without_gil([&] { return remote::open(path, options, {.progress = interruptible()}); });
}

// The notes, and a sentence for each way in which values did not fit the precision.
template <class Report>
nb::object warnings_of(const Report& report, const Words& notes, const SaveOptions& options) {
  Words range;
  const auto add = [&](const auto& counts, std::string_view what) {
    Words names;
    for (const auto& [name, count] : counts) names.push_back(name);
    if (names.empty()) return;
    range.push_back(fmt::format("values {} {} in {}", what,
                                options.precision ? to_string(*options.precision) : "their dtype",
                                list_text(names)));
  };
  add(report.overflowed, "are beyond the range of");
  add(report.underflowed, "underflow to zero as");
  return nb::make_tuple(range, notes);
}

// As a pickle holds it, so that a name with surrogates is found.
std::string path_text(const nb::str& path) {
  const auto bytes = nb::borrow<nb::bytes>(
      checked(PyUnicode_AsEncodedString(path.ptr(), "utf-8", "surrogatepass")));
  return {bytes.c_str(), bytes.size()};
}

nb::object load_tree(const Checkpoint& source, nb::handle framework, nb::handle given) {
  const SaveOptions options = common_options(given);
  const TransferOptions transfer{member<bool>(given, "verify_checksums"), options.threads,
                                 options.progress};
  Checkpoint selected;
  TreeTensors tensors = without_gil([&] {
    // Without transforms, the tree keeps its objects and the tensors their shared memory.
    const bool is_plain = options.transforms.empty();
    selected = select(source, selection_of(options), options.transforms,
                      is_plain ? std::nullopt : options.precision, transfer);
    return read_tree(*Internal::subtree(selected).root, is_plain ? options.precision : std::nullopt,
                     transfer);
  });
  return nb::make_tuple(to_python(selected, tensors, framework),
                        warnings_of(tensors.out_of_range, selected.notes(), options));
}

nb::object save_tree(nb::handle root, nb::handle given) {
  const auto path = member<std::filesystem::path>(given, "path");
  SaveOptions options = common_options(given);
  options.keep_precision = member<Words>(given, "keep_precision");
  options.format = member<std::optional<Format>>(given, "format");
  options.metadata = member<std::map<std::string, std::string>>(given, "metadata");
  options.max_shard_size = member<std::uint64_t>(given, "max_shard_size");
  options.overwrite = member<bool>(given, "overwrite");
  options.durable = member<bool>(given, "durable");
  std::vector<nb::object> owners;
  Checkpoint tree;
  try {
    tree = from_python(root, owners);
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(path.native()), error);
  }
  const SaveReport report = without_gil([&] { return remote::save(path, tree, options); });
  // A `Path` would drop one of a URL's two slashes.
  const nb::object files = url_scheme(path.native()).empty()
                               ? nb::cast(report.files)
                               : nb::cast(Words(report.files.begin(), report.files.end()));
  return nb::make_tuple(files, warnings_of(report, report.notes, options));
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  Tensor& values = nb::inst_ptr<Block>(self)->values;
  return PyBuffer_FillInfo(view, self, values.data(), static_cast<Py_ssize_t>(values.nbytes()),
                           /*readonly=*/0, flags);
}

void bind_checkpoint(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  const nb::class_<Block> block(module, "Block", nb::type_slots(slots.data()));

  nb::class_<Entry>(module, "Entry")
      .def_prop_ro("name", [](const Entry& entry) { return text_to_python(entry.name()); })
      .def_prop_ro("dtype", [](const Entry& e) { return text_to_python(to_string(e.dtype())); })
      .def_prop_ro("quantization",
                   [](const Entry& entry) {
                     const std::string type = entry.quantization();
                     return type.empty() ? std::nullopt : std::optional(type);
                   })
      .def_prop_ro("shape", [](const Entry& entry) { return shape_to_python(entry.shape()); });

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def("format", [](const Checkpoint& self) { return self.format(); })
      .def(
          "entries", [](const Checkpoint& self) { return self.entries(); }, ReleasesGil())
      .def("keys",
           [](const Checkpoint& self) {
             nb::list keys;
             for (const std::string& key : self.keys()) keys.append(text_to_python(key));
             return keys;
           })
      .def("contains", [](const Checkpoint& self,
                          const nb::str& path) { return self.contains(path_text(path)); })
      .def("at", [](const Checkpoint& self, const nb::str& path) { return self[path_text(path)]; })
      .def("metadata",
           [](const Checkpoint& self) {
             TreeTensors none;
             return to_python(self.metadata(), none, nb::none());
           })
      .def("notes", &Checkpoint::notes)
      .def("text", [](const Checkpoint& self) {
        std::ostringstream text;
        text << self;
        return text.str();
      });

  nb::enum_<Format>(module, "Format")
      .value("pytorch", Format::pytorch)
      .value("safetensors", Format::safetensors)
      .value("npz", Format::npz)
      .value("npy", Format::npy)
      .value("gguf", Format::gguf);

  nb::enum_<PythonType>(module, "PythonType")
      .value("plain", PythonType::plain)
      .value("device", PythonType::device)
      .value("layout", PythonType::layout)
      .value("bytearray", PythonType::bytearray)
      .value("requires_grad", PythonType::requires_grad)
      .value("parameter", PythonType::parameter)
      .value("frozen_parameter", PythonType::frozen_parameter);

  module.def("open", open_source);
  module.def("average", &statedict::average, ReleasesGil());
  module.def("load", load_tree);
  module.def("save", save_tree, nb::arg().none(), nb::arg());
}

void bind_channel(nb::module_& module) {
  nb::class_<Subscriber>(module, "Subscriber")
      .def(
          "wait",
          [](Subscriber& self, double seconds) {
            Checkpoint latest;
            const auto version = self.wait(latest, std::chrono::duration<double>(seconds));
            return std::pair(version, latest);
          },
          ReleasesGil())
      .def("copy", [](const Subscriber& self) { return self; });

  nb::class_<Channel>(module, "Channel")
      .def(nb::init<>())
      .def_static(
          "shared", [](const std::string& name) { return Channel::shared(name); }, ReleasesGil())
      .def_static(
          "remove", [](const std::string& name) { Channel::remove(name); }, ReleasesGil())
      .def("publish",
           [](const Channel& self, nb::handle root, std::uint64_t version) {
             std::vector<nb::object> owners;
             const Checkpoint tree = from_python(root, owners);
             without_gil([&] { self.publish(tree, version); });
           })
      .def("version", &Channel::version, ReleasesGil())
      .def("subscribe", &Channel::subscribe);
}

}  // namespace
}  // namespace statedict::python

NB_MODULE(_native, module) {
  // Tensors that a program still holds at its exit are no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(statedict::python::translate);
  module.attr("version") = STATEDICT_VERSION;
  statedict::python::bind_checkpoint(module);
  statedict::python::bind_transforms(module);
  statedict::python::bind_channel(module);
}
