// statedict._native. The package wraps it, and alone gives the public names and their defaults.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <sstream>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "channel/exchange.hpp"
#include "checks.hpp"
#include "errors.hpp"
#include "files.hpp"
#include "formats/delta/digest.hpp"
#include "gil.hpp"
#include "in_place.hpp"
#include "options.hpp"
#include "statedict/remote.hpp"
#include "tensor/views.hpp"
#include "training.hpp"
#include "transforms.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;
using ReleasesGil = nb::call_guard<WithoutGil>;

// As a pickle holds it, so that a name with surrogates is found.
std::string path_text(const nb::str& path) {
  const auto bytes = nb::borrow<nb::bytes>(
      checked(PyUnicode_AsEncodedString(path.ptr(), "utf-8", "surrogatepass")));
  return {bytes.c_str(), bytes.size()};
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  Block& block = *nb::inst_ptr<Block>(self);
  void* const data = block.mapping ? block.mapping.get() : block.values.data();
  const std::size_t bytes = block.mapping ? block.mapped_bytes : block.values.nbytes();
  return PyBuffer_FillInfo(view, self, data, static_cast<Py_ssize_t>(bytes), /*readonly=*/0, flags);
}

// Each axis has a start, an end and a step.
Checkpoint sliced(const Checkpoint& self, const std::vector<Shape>& axes) {
  const Subtree& subtree = Internal::subtree(self);
  const TensorValue& node = *subtree.root->get<TensorValue>();
  LazyTensor part = *node.tensor;
  for (std::int64_t i = 0; i < std::ssize(axes); ++i)
    part = slice(part, i, axes[i][0], axes[i][1], axes[i][2]);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  return Internal::checkpoint(
      tree, tree->add(TensorValue{.tensor = tree->share(std::move(part)), .coding = node.coding}),
      subtree.path);
}

template <Checkpoint (Checkpoint::*member)() const>
nb::object plain_dict(const Checkpoint& self) {
  TreeTensors none;
  return to_python(without_gil([&] { return (self.*member)(); }), none, nb::none());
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
      .def("is_mapping",
           [](const Checkpoint& self) {
             return self.kind() == Checkpoint::Kind::dict ||
                    self.kind() == Checkpoint::Kind::object;
           })
      .def("is_tensor",
           [](const Checkpoint& self) { return self.kind() == Checkpoint::Kind::tensor; })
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
      .def("sliced", sliced)
      .def("metadata", plain_dict<&Checkpoint::metadata>)
      .def("config", plain_dict<&Checkpoint::config>)
      .def("files", plain_dict<&Checkpoint::files>)
      .def(
          "digest",
          [](const Checkpoint& self) { return digest_of(self, {.progress = interruptible()}); },
          ReleasesGil())
      .def("notes", &Checkpoint::notes)
      .def("text", [](const Checkpoint& self) {
        std::ostringstream text;
        text << self;
        return text.str();
      });
}

void bind_channel(nb::module_& module) {
  nb::class_<Subscriber>(module, "Subscriber")
      .def(
          "has_news",
          [](const Subscriber& self, double seconds) {
            return SubscriberSteps::has_news(self, std::chrono::duration<double>(seconds));
          },
          ReleasesGil())
      .def(
          "take",
          [](Subscriber& self) {
            Checkpoint latest;
            SubscriberSteps::apply(self, refer_to(latest), {});
            return latest;
          },
          ReleasesGil())
      .def("version", &Subscriber::version)
      .def("copy", [](const Subscriber& self) { return self; });

  nb::class_<Channel>(module, "Channel")
      .def(nb::init<>())
      .def_static(
          "shared", [](const std::string& name) { return Channel::shared(name); }, ReleasesGil())
      .def_static("stored",
                  [](const std::filesystem::path& path, std::size_t whole_every,
                     const Bound<OpenOptions>& options) {
                    return Channel::stored(remote::store(path), {whole_every, options.limits});
                  })
      .def_static(
          "remove", [](const std::string& name) { Channel::remove(name); }, ReleasesGil())
      .def(
          "publish",
          [](const Channel& self, nb::handle root, std::uint64_t version,
             const Bound<SaveOptions>* options) {
            std::vector<nb::object> owners;
            const Checkpoint tree = from_python(root, owners);
            without_gil([&] {
              options != nullptr ? self.publish(tree, version, *options)
                                 : self.publish(tree, version);
            });
          },
          nb::arg(), nb::arg(), nb::arg().none())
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
  statedict::python::bind_options(module);
  statedict::python::bind_files(module);
  statedict::python::bind_checks(module);
  statedict::python::bind_training(module);
  statedict::python::bind_in_place(module);
  statedict::python::bind_transforms(module);
  statedict::python::bind_channel(module);
}
