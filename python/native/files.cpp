#include "files.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/block_pool.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "gil.hpp"
#include "hf/model_info.hpp"
#include "options.hpp"
#include "refit/graph_files.hpp"
#include "reports.hpp"
#include "save/save.hpp"
#include "snapshot/pack.hpp"
#include "statedict/remote.hpp"
#include "statedict/statedict.hpp"
#include "steps/driver.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {

namespace {

using namespace detail;

// The Python checkpoint keeps the object alive, so that this one needs no GIL to end.
class PythonReader final : public Reader {
 public:
  explicit PythonReader(nb::handle object)
      : object_(object), size_(nb::cast<std::uint64_t>(object.attr("size"))) {}

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const WithGil gil;
    call(object_.attr("read_at"), offset, memory_view(out.data(), out.size()));
  }

 private:
  nb::handle object_;
  std::uint64_t size_;
};

Checkpoint open_given(nb::handle source, const Bound<OpenOptions>& options) {
  if (PyMemoryView_Check(source.ptr())) {
    Py_buffer view;
    if (PyObject_GetBuffer(source.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
    const std::span bytes(static_cast<const std::byte*>(view.buf), view.len);
    PyBuffer_Release(&view);  // The memoryview itself holds on to the bytes.
    return without_gil([&] { return open(bytes, options); });
  }
  if (nb::hasattr(source, "read_at")) {
    const auto reader = std::make_shared<PythonReader>(source);
    return without_gil([&] { return open(reader, options); });
  }
  const auto path = nb::cast<std::filesystem::path>(source);
  return without_gil([&] { return remote::open(path, options, {.progress = interruptible()}); });
}

nb::object load_tree(const Checkpoint& source, nb::handle framework,
                     const Bound<LoadOptions>& options) {
  const auto wanted = nb::cast<std::string>(framework.attr("reading"));
  const Reading reading = wanted == "maps"      ? Reading::maps
                          : wanted == "nothing" ? Reading::nothing
                                                : Reading::copies;
  const TransferOptions transfer{options.verify_checksums, options.threads, options.progress};
  Checkpoint selected;
  TreeTensors tensors = without_gil([&] {
    // Without transforms, the tree keeps its objects and the tensors their shared memory.
    const bool is_plain = options.transforms.empty();
    selected = select(source, selection_of(options), options.transforms,
                      is_plain ? std::nullopt : options.precision, transfer);
    return read_tree(*Internal::subtree(selected).root, is_plain ? options.precision : std::nullopt,
                     transfer, reading);
  });
  return nb::make_tuple(to_python(selected, tensors, framework),
                        warnings_of(tensors.out_of_range, selected.notes(), options.precision));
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

// `target` is None for a path, or a function that takes bytes.
SaveReport save_to(nb::handle target, const std::filesystem::path& path, const Checkpoint& tree,
                   SaveOptions options) {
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

nb::object save_tree(nb::handle root, const std::filesystem::path& path, nb::handle target,
                     const Bound<SaveOptions>& options,
                     std::map<std::string, std::string> model_files) {
  std::vector<nb::object> owners;
  Checkpoint tree;
  try {
    tree = from_python(root, owners);
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(path.native()), error);
  }
  if (!model_files.empty()) tree = with_model_files(tree, std::move(model_files));
  return saved_files(save_to(target, path, tree, options), options.precision);
}

std::tuple<std::string, std::vector<std::string>> refit_graph(
    const std::filesystem::path& graph, const Checkpoint& old_weights,
    const Checkpoint& new_weights, const std::filesystem::path& out,
    const std::vector<std::string>& keep) {
  RefitOptions options;
  options.keep.assign(keep.begin(), keep.end());
  const RefitReport report =
      refit(StorePath(remote::store(graph)), old_weights, new_weights,
            in_its_folder(out, [](const std::string& url) { return remote::store(url); }), options);
  return {report.recipe, report.notes};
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
  module.def("refit", refit_graph, nb::call_guard<WithoutGil>());
  module.def("load", load_tree);
  module.def("save", save_tree, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg());
  module.def("describe", [](nb::handle root) {
    std::vector<nb::object> owners;
    Checkpoint tree = from_python(root, owners);
    return std::pair(std::move(tree), std::move(owners));
  });
  module.def("snapshot", snapshot_tree, nb::arg().none());
  module.def(
      "remove",
      [](const std::filesystem::path& url) {
        const StorePath file = remote::store(url);
        file.store->remove(file.name);
      },
      nb::call_guard<WithoutGil>());
}

}  // namespace statedict::python
