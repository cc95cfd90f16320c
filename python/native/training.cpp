#include "training.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "errors.hpp"
#include "gil.hpp"
#include "group/together.hpp"
#include "options.hpp"
#include "reports.hpp"
#include "run/run.hpp"
#include "save/background.hpp"
#include "statedict/remote.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;

class PythonGroup final : public Group {
 public:
  explicit PythonGroup(nb::handle ranks)
      : ranks_(ranks),
        rank_(nb::cast<int>(ranks.attr("rank"))),
        size_(nb::cast<int>(ranks.attr("size"))) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  void all_gather(const void* own, void* all, std::size_t bytes) override {
    call_back([&] {
      call(ranks_.attr("all_gather"), memory_view(own, bytes), memory_view(all, bytes * size_));
    });
  }
  void start_broadcast(void* data, std::size_t bytes, int root) override {
    if (bytes > 0)
      call_back([&] { call(ranks_.attr("broadcast"), memory_view(data, bytes), root); });
  }
  void finish_broadcast() override {}

 private:
  nb::handle ranks_;
  int rank_;
  int size_;
};

// `save` gets a function that asks `make` for the object. It calls that within its collective
// operation, so that the other ranks hear of a failure.
template <class Save>
nb::object save_made(nb::handle make, const SaveOptions& options, const Save& save) {
  std::vector<nb::object> owners;
  const auto describe = [&] {
    Checkpoint tree;
    call_back([&] { tree = from_python(call(make), owners); });
    return hold(std::move(tree));
  };
  return saved_files(without_gil([&] { return save(describe); }), options.precision);
}

nb::object save_with_ranks(nb::handle ranks, const std::filesystem::path& path, nb::handle make,
                           const Bound<SaveOptions>& options) {
  PythonGroup group(ranks);
  return save_made(make, options, [&](const auto& describe) {
    CollectiveErrors errors(group);
    SaveReport report;
    errors.run([&] {
      report = save_among(errors, remote::store(path), describe(), options, Differing::refused);
    });
    return report;
  });
}

void run_with_ranks(nb::handle ranks, nb::handle work) {
  PythonGroup group(ranks);
  const WithoutGil released;
  CollectiveErrors(group).run([&] { call_back([&] { call(work); }); });
}

void bind_folder(nb::module_& module) {
  using Best = CheckpointFolderOptions::Best;
  nb::class_<CheckpointFolder>(module, "CheckpointFolder")
      .def(
          "__init__",
          [](CheckpointFolder* self, const std::filesystem::path& path, std::size_t keep,
             std::uint64_t keep_every, const std::string& metric, bool is_max, nb::handle ranks) {
            const Best best{metric, is_max ? Best::Is::max : Best::Is::min};
            new (self)
                CheckpointFolder(remote::store(path), {keep, keep_every, best, group_of(ranks)});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("save",
           [](const CheckpointFolder& self, std::uint64_t step, nb::handle make,
              const Bound<SaveOptions>& options, const Metrics& metrics) {
             return save_made(make, options, [&](const auto& describe) {
               return RunAccess::of(self).save(step, describe, options, metrics);
             });
           })
      .def("steps", &CheckpointFolder::steps, nb::call_guard<WithoutGil>())
      .def("open", &CheckpointFolder::open, nb::call_guard<WithoutGil>())
      .def(
          "latest",
          [](const CheckpointFolder& self) {
            std::vector<std::string> notes;
            const auto found = self.latest(&notes);
            return std::pair(
                found ? std::optional(std::pair(found->step, found->checkpoint)) : std::nullopt,
                notes);
          },
          nb::call_guard<WithoutGil>());
}

}  // namespace

std::shared_ptr<Group> group_of(nb::handle ranks) {
  return ranks.is_none() ? nullptr : std::make_shared<PythonGroup>(ranks);
}

void bind_training(nb::module_& module) {
  module.def("save_together", save_with_ranks);
  module.def("together", run_with_ranks);
  nb::class_<BackgroundSave>(module, "BackgroundSave")
      .def("__init__",
           [](BackgroundSave* self, const std::filesystem::path& path) {
             new (self) BackgroundSave(path.native());
           })
      .def("begin", &BackgroundSave::begin, nb::call_guard<WithoutGil>())
      .def("end", &BackgroundSave::end)
      .def("fail", &BackgroundSave::fail)
      .def("acknowledge", &BackgroundSave::acknowledge);
  bind_folder(module);
}

}  // namespace statedict::python
