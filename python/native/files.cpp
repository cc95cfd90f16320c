#include "files.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>

#include "base/block_pool.hpp"
#include "base/fail.hpp"
#include "base/named_limits.hpp"
#include "base/text.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "gil.hpp"
#include "io/local_store.hpp"
#include "save/save.hpp"
#include "snapshot/pack.hpp"
#include "statedict/remote.hpp"
#include "statedict/statedict.hpp"
#include "steps/select.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;
using Words = std::vector<std::string>;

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
      return static_cast<bool>(nb::bool_(call(where, entry)));
    };
  }
  if (const auto name = member<std::optional<std::string>>(given, "precision")) {
    options.precision = parse_dtype(*name);
    if (!options.precision) fail(ErrorKind::invalid_argument, "{} is no dtype", printable(*name));
  }
  return options;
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

// The Python checkpoint keeps the object alive, so that this one needs no GIL to end.
class PythonReader final : public Reader {
 public:
  explicit PythonReader(nb::handle object)
      : object_(object), size_(nb::cast<std::uint64_t>(object.attr("size"))) {}

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const WithGil gil;
    call(object_.attr("read_at"), offset,
         checked(PyMemoryView_FromMemory(reinterpret_cast<char*>(out.data()), std::ssize(out),
                                         PyBUF_WRITE)));
  }

 private:
  nb::handle object_;
  std::uint64_t size_;
};

Checkpoint open_given(nb::handle given) {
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
  const nb::object source = given["source"];
  if (PyMemoryView_Check(source.ptr())) {
    const Py_buffer& view = *PyMemoryView_GET_BUFFER(source.ptr());
    const std::span bytes(static_cast<const std::byte*>(view.buf), view.len);
    return without_gil([&] { return open(bytes, options); });
  }
  if (nb::hasattr(source, "read_at")) {
    const auto reader = std::make_shared<PythonReader>(source);
    return without_gil([&] { return open(reader, options); });
  }
  const auto path = member<std::filesystem::path>(given, "source");
  return without_gil([&] { return remote::open(path, options, {.progress = interruptible()}); });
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

nb::object load_in_place(const Checkpoint& source, nb::handle fields, nb::handle given) {
  const SaveOptions common = common_options(given);
  const LoadOptions options{common.top_level_key,
                            common.include,
                            common.names,
                            common.where,
                            common.exclude,
                            common.remap,
                            common.compact_indices,
                            common.transforms,
                            common.precision,
                            member<bool>(given, "allow_partial"),
                            member<bool>(given, "allow_unused"),
                            member<bool>(given, "validate"),
                            member<bool>(given, "verify_checksums"),
                            common.threads,
                            common.progress,
                            member<bool>(given, "all_or_nothing")};
  std::vector<Buffer> buffers;
  buffers.reserve(nb::len(fields));
  Bindings model;
  for (const nb::handle field : fields) {
    const auto [name, address, dtype_name, shape, strides] =
        nb::cast<std::tuple<std::string, std::uintptr_t, std::string, Shape, Shape>>(field);
    const std::optional<DType> dtype = parse_dtype(dtype_name);
    if (!dtype)
      fail(ErrorKind::unsupported, "{} is {}, which is not known", printable(name), dtype_name);
    model.add(name, buffers.emplace_back(
                        Buffer{reinterpret_cast<void*>(address), *dtype, shape, strides}));
  }
  const LoadReport report = without_gil([&] { return load(model, source, options); });
  return nb::make_tuple(
      nb::make_tuple(report.applied, report.skipped, report.missing, report.unused, report.errors,
                     report.overflowed, report.underflowed, report.top_level_key, report.notes),
      warnings_of(report, source.notes(), common));
}

// torch.save takes any name, such as "last.tar". One that promises another format is still refused.
bool is_for_torch_save(const std::filesystem::path& path, const SaveOptions& options) {
  const std::string name = lower_case(path.filename().native());
  const auto is_foreign = [&](const char* part) { return name.find(part) != std::string::npos; };
  std::error_code ignored;
  return !options.format && options.max_shard_size == 0 && !name.empty() &&
         !format_by_extension(name) &&
         std::ranges::none_of(std::array{".safe", ".json", ".txt", ".onnx", ".h5", ".hdf5", ".pt2",
                                         ".gz", ".np", ".gg"},
                              is_foreign) &&
         !std::filesystem::is_directory(path, ignored);
}

// `target` is a path, a function that takes bytes, or a folder and a step.
SaveReport save_to(nb::handle target, const std::filesystem::path& path, const Checkpoint& tree,
                   SaveOptions options) {
  if (nb::isinstance<nb::tuple>(target)) {
    const auto place = nb::cast<std::pair<CheckpointFolder, std::uint64_t>>(target);
    return without_gil([&] { return place.first.save(place.second, tree, options); });
  }
  if (!target.is_none()) {
    const auto write = [target](std::span<const std::byte> bytes) {
      const WithGil gil;
      call(target, nb::bytes(bytes.data(), bytes.size()));
    };
    return without_gil([&] { return save_to_stream(write, path, hold(tree), options); });
  }
  if (is_for_torch_save(path, options)) options.format = Format::pytorch;
  return without_gil([&] { return remote::save(path, tree, options); });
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
  options.sequential = member<bool>(given, "sequential");
  std::vector<nb::object> owners;
  Checkpoint tree;
  try {
    tree = from_python(root, owners);
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(path.native()), error);
  }
  const SaveReport report = save_to(nb::object(given["target"]), path, tree, options);
  // A `Path` would drop one of a URL's two slashes.
  const nb::object files = url_scheme(path.native()).empty()
                               ? nb::cast(report.files)
                               : nb::cast(Words(report.files.begin(), report.files.end()));
  return nb::make_tuple(files, warnings_of(report, report.notes, options));
}

// Keeps the last snapshot's memory for the next, which then takes no page faults.
std::shared_ptr<std::byte> reused_block(std::size_t bytes) {
  static const auto pool = std::make_shared<BlockPool>(1);
  return pool->lend(bytes);
}

Checkpoint snapshot_tree(nb::handle root) {
  std::vector<nb::object> owners;
  const Checkpoint live = from_python(root, owners);
  return without_gil([&] { return pack(live, "the object", reused_block); });
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("open", open_given);
  module.def("average", &statedict::average, nb::call_guard<WithoutGil>());
  module.def("load", load_tree);
  module.def("load_into", load_in_place);
  module.def("save", save_tree, nb::arg().none(), nb::arg());
  module.def("snapshot", snapshot_tree, nb::arg().none());
  nb::class_<CheckpointFolder>(module, "CheckpointFolder")
      .def("__init__", [](CheckpointFolder* self, const std::filesystem::path& path,
                          std::size_t keep) { new (self) CheckpointFolder(path, {keep}); })
      .def(
          "latest",
          [](const CheckpointFolder& self) {
            Words notes;
            const auto found = self.latest(&notes);
            return std::pair(
                found ? std::optional(std::pair(found->step, found->checkpoint)) : std::nullopt,
                notes);
          },
          nb::call_guard<WithoutGil>());
}

}  // namespace statedict::python
