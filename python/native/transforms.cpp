#include "transforms.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "os/paths.hpp"
#include "statedict/remote.hpp"
#include "statedict/transform.hpp"
#include "steps/catalog.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

// The caller keeps both objects alive, so that copies of the function need no GIL.
auto calling(nb::handle function, nb::handle framework) {
  return [function, framework](std::vector<Tensor> inputs) {
    const auto tree = std::make_shared<detail::Tree>();
    detail::Sequence list;
    for (Tensor& input : inputs)
      list.items.push_back(tree->add(detail::lazy_tensor(TensorView(std::move(input)))));
    const detail::Value* const root = tree->add(std::move(list));
    detail::TreeTensors tensors = detail::read_tree(*root, {}, {});

    const WithGil gil;
    std::vector<nb::object> owners;
    const nb::object given =
        to_python(detail::Internal::checkpoint(tree, root), tensors, framework);
    const Checkpoint made = from_python(call(function, given), owners);
    std::vector<Tensor> results;
    for (const std::string& index : made.keys()) results.push_back(made[index].as<Tensor>());
    return results;
  };
}

Checkpoint open_anywhere(const std::string& path) { return remote::open(path); }

// `source` stands for the step's path, if the caller has opened that already.
Transform make_step(const std::string& name, const Checkpoint& arguments,
                    const std::optional<Checkpoint>& source) {
  const detail::Subtree& given = detail::Internal::subtree(arguments);
  const detail::StepRow& row = detail::step_named(name);
  const auto open = [source](const std::string& path) {
    return source ? *source : open_anywhere(path);
  };
  return without_gil([&] {
    return row.make(detail::Arguments(row, *given.root->get<detail::Dict>(), given.tree, open));
  });
}

// Each step's name, its help, and its parameters with their defaults in JSON.
nb::list catalog_rows() {
  nb::list rows;
  for (const detail::StepRow& row : detail::catalog()) {
    nb::list parameters;
    for (const detail::Parameter& one : row.parameters)
      parameters.append(nb::make_tuple(std::string(one.name), std::string(one.fallback)));
    rows.append(nb::make_tuple(std::string(row.name), std::string(row.help), parameters));
  }
  return rows;
}

}  // namespace

void bind_transforms(nb::module_& module) {
  using namespace detail;
  namespace tf = transform;
  using Text = const std::string&;
  using Texts = const std::vector<std::string>&;
  nb::class_<Transform>(module, "Transform")
      .def_static("of", make_step, nb::arg(), nb::arg(), nb::arg().none())
      .def_static(
          "apply",
          [](Text re, nb::handle function, nb::handle framework) {
            return tf::apply(re, [combined = calling(function, framework)](Tensor tensor) {
              std::vector<Tensor> one;
              one.push_back(std::move(tensor));
              return std::move(combined(std::move(one)).at(0));
            });
          },
          nb::keep_alive<0, 2>(), nb::keep_alive<0, 3>())
      .def_static(
          "combine",
          [](Text re, Texts others, Texts outputs, nb::handle function, nb::handle framework) {
            return tf::combine(re, others, outputs, calling(function, framework));
          },
          nb::keep_alive<0, 4>(), nb::keep_alive<0, 5>());

  nb::class_<Recipe>(module, "Recipe")
      .def("__init__",
           [](Recipe* self, const Checkpoint& json) {
             const Subtree& subtree = Internal::subtree(json);
             new (self) Recipe(without_gil(
                 [&] { return make_recipe(*subtree.root, subtree.tree, open_anywhere); }));
           })
      .def("transforms", &Recipe::transforms)
      .def("reversed", &Recipe::reversed);

  module.def("catalog", catalog_rows);
  module.def(
      "read_json",
      [](const std::filesystem::path& path) {
        return read_json_at(detail::path_text(path), open_anywhere);
      },
      nb::call_guard<WithoutGil>());
  module.def("transformed", &transformed, nb::call_guard<WithoutGil>());
}

}  // namespace statedict::python
