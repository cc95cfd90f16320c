#include "in_place.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "channel/exchange.hpp"
#include "errors.hpp"
#include "gil.hpp"
#include "group/together.hpp"
#include "options.hpp"
#include "reports.hpp"
#include "run/run.hpp"
#include "steps/for_transformers.hpp"
#include "training.hpp"
#include "trees.hpp"

namespace statedict::python {

// A field that hands its subtree to a Python function, before the load has changed anything. The
// caller keeps the function alive.
struct SubtreeTaker {
  nb::handle function;
};

}  // namespace statedict::python

template <>
struct statedict::FieldTraits<statedict::python::SubtreeTaker> {
  static constexpr bool is_view = true;
  static Checkpoint describe(python::SubtreeTaker&) { return {}; }
  static std::function<void()> stage(python::SubtreeTaker& taker, const Checkpoint& source,
                                     const LoadOptions&) {
    python::call_back([&] { python::call(taker.function, Checkpoint(source)); });
    return [] {};
  }
};

namespace statedict::python {
namespace {

using namespace detail;

// One storage of statedict/_devices.py, which the caller keeps alive.
class PythonDevice final : public Device {
 public:
  explicit PythonDevice(nb::handle storage)
      : storage_(storage), space_(nb::object(storage.attr("space")).ptr()) {}

  void upload(void* device, const void* host, std::size_t bytes) override {
    copy("upload", device, host, bytes);
  }
  void download(void* host, const void* device, std::size_t bytes) override {
    copy("download", device, host, bytes);
  }
  [[nodiscard]] const void* address_space() const noexcept override { return space_; }

 private:
  void copy(const char* method, const void* device, const void* host, std::size_t bytes) const {
    const WithGil gil;
    call(storage_.attr(method), reinterpret_cast<std::uintptr_t>(device), memory_view(host, bytes));
  }

  nb::handle storage_;
  const void* space_;
};

// The model of a `Filling` of statedict/_in_place.py. Each of its fields is a place in memory, or
// the function that takes that subtree.
class PythonModel {
 public:
  PythonModel(nb::handle filling, const LoadOptions& own) : options(own) {
    const auto config = nb::cast<std::string>(filling.attr("config"));
    std::map<std::string, Shape> shapes;
    for (const auto [key, field] : nb::cast<nb::dict>(filling.attr("fields"))) {
      const auto name = nb::cast<std::string>(key);
      if (PyCallable_Check(field.ptr()) != 0) {
        fields.add(name, SubtreeTaker{field});
        continue;
      }
      Buffer& buffer = buffers_.emplace_back(buffer_at(name, field));
      const nb::object part = field.attr("part");
      if (part.is_none()) {
        fields.add(name, buffer);
      } else {
        fields.add(name,
                   with_layout(buffer, {Layout::Step::part, nb::cast<Shape>(part[0] + part[1])}));
      }
      if (!config.empty()) shapes[name] = part.is_none() ? buffer.shape : nb::cast<Shape>(part[0]);
    }
    if (!config.empty())
      options.transforms.push_back(as_transformers_loads(config, std::move(shapes)));
  }

  [[nodiscard]] nb::object result(const LoadReport& report, std::vector<std::string> notes) const {
    // A load that dequantizes takes back the file's note about codes.
    std::erase_if(notes,
                  [&](const auto& note) { return std::ranges::count(report.notes, note) == 0; });
    return nb::make_tuple(
        nb::make_tuple(report.applied, report.skipped, report.missing, report.unused, report.errors,
                       report.overflowed, report.underflowed, report.top_level_key, report.notes),
        warnings_of(report, notes, options.precision));
  }

  Bindings fields;
  LoadOptions options;

 private:
  static Buffer buffer_at(const std::string& name, nb::handle place) {
    const auto type = nb::cast<std::string>(place.attr("dtype"));
    const std::optional<DType> dtype = parse_dtype(type);
    if (!dtype) fail(ErrorKind::unsupported, "{} is {}, which is not known", printable(name), type);
    const nb::object device = place.attr("device");
    return {reinterpret_cast<void*>(nb::cast<std::uintptr_t>(place.attr("address"))), *dtype,
            nb::cast<Shape>(place.attr("shape")), nb::cast<Shape>(place.attr("strides")),
            device.is_none() ? nullptr : std::make_shared<PythonDevice>(device)};
  }

  std::deque<Buffer> buffers_;
};

// Loads `source` within a collective operation. `prepare(source)` gives the filling, which
// gets the report as its `result`.
void fill(CollectiveErrors& errors, const Checkpoint& source, nb::handle prepare,
          const LoadOptions& options) {
  call_back([&] {
    const nb::object filling = call(prepare, Checkpoint(source));
    PythonModel model(filling, options);
    const LoadReport report = without_gil([&] {
      return load_among(errors, refer_to(model.fields), source, model.options,
                        [&] { call_back([&] { call(filling.attr("begin")); }); });
    });
    filling.attr("result") = model.result(report, source.notes());
  });
}

void load_in_place(nb::handle open, nb::handle prepare, const Bound<LoadOptions>& options,
                   nb::handle ranks) {
  const std::shared_ptr<Group> group = ranks.is_none() ? lone_group() : group_of(ranks);
  const WithoutGil released;
  CollectiveErrors errors(*group);
  errors.run([&] {
    Checkpoint source;
    {
      const WithGil gil;
      source = nb::cast<Checkpoint>(call(open));
    }
    fill(errors, source, prepare, options);
  });
}

std::optional<std::uint64_t> restore_in_place(const CheckpointFolder& folder, nb::handle prepare,
                                              const Bound<LoadOptions>& options,
                                              const Bound<OpenOptions>& opening) {
  const WithoutGil released;
  LoadReport unasked;
  return RunAccess::of(folder).restore(
      [&](CollectiveErrors& errors, const Checkpoint& step) {
        fill(errors, step, prepare, options);
        return LoadReport();
      },
      opening, unasked);
}

void update_in_place(Subscriber& subscriber, nb::handle filling,
                     const Bound<LoadOptions>& options) {
  PythonModel model(filling, options);
  const LoadReport report = without_gil(
      [&] { return SubscriberSteps::apply(subscriber, refer_to(model.fields), model.options); });
  filling.attr("result") = model.result(report, {});
}

}  // namespace

void bind_in_place(nb::module_& module) {
  module.def("load_into", load_in_place, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("restore", restore_in_place);
  module.def("update_into", update_in_place);
}

}  // namespace statedict::python
