#include "in_place.hpp"

#include <nanobind/stl/map.h>

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "channel/exchange.hpp"
#include "gil.hpp"
#include "options.hpp"
#include "reports.hpp"
#include "steps/for_transformers.hpp"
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
    const python::WithGil gil;
    python::call(taker.function, Checkpoint(source));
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
    call(storage_.attr(method), reinterpret_cast<std::uintptr_t>(device),
         checked(PyMemoryView_FromMemory(static_cast<char*>(const_cast<void*>(host)),
                                         static_cast<Py_ssize_t>(bytes), PyBUF_WRITE)));
  }

  nb::handle storage_;
  const void* space_;
};

// A model from a dict of fields. Each is a `Place`, or the function that takes that subtree.
class PythonModel {
 public:
  /// `config` is that of a transformers model, or empty.
  PythonModel(const nb::dict& given, const LoadOptions& own, const std::string& config)
      : options(own) {
    std::map<std::string, Shape> shapes;
    for (const auto [key, field] : given) {
      const auto name = nb::cast<std::string>(key);
      if (PyCallable_Check(field.ptr()) != 0) {
        fields.add(name, SubtreeTaker{field});
        continue;
      }
      Buffer& buffer = buffers_.emplace_back(buffer_at(name, field));
      fields.add(name, buffer);
      if (!config.empty()) shapes[name] = buffer.shape;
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

nb::object load_in_place(const Checkpoint& source, const nb::dict& fields,
                         const Bound<LoadOptions>& options, const std::string& config) {
  PythonModel model(fields, options, config);
  return model.result(without_gil([&] { return load(model.fields, source, model.options); }),
                      source.notes());
}

nb::object update_in_place(Subscriber& subscriber, const nb::dict& fields,
                           const Bound<LoadOptions>& options, const std::string& config) {
  PythonModel model(fields, options, config);
  return model.result(without_gil([&] {
                        return SubscriberSteps::apply(subscriber, refer_to(model.fields),
                                                      model.options);
                      }),
                      {});
}

}  // namespace

void bind_in_place(nb::module_& module) {
  module.def("load_into", load_in_place);
  module.def("update_into", update_in_place);
}

}  // namespace statedict::python
