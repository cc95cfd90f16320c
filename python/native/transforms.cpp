#include "transforms.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "statedict/remote.hpp"
#include "statedict/transform.hpp"
#include "steps/merge_lora.hpp"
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

}  // namespace

void bind_transforms(nb::module_& module) {
  namespace tf = transform;
  using Text = const std::string&;
  using Texts = const std::vector<std::string>&;
  using Index = std::int64_t;
  nb::class_<Transform>(module, "Transform")
      .def_static("transpose", [](Text re, Index a, Index b) { return tf::transpose(re, a, b); })
      .def_static("permute", [](Text re, const Shape& order) { return tf::permute(re, order); })
      .def_static("reshape", [](Text re, const Shape& shape) { return tf::reshape(re, shape); })
      .def_static("slice", [](Text re, Index axis, Index begin, Index end,
                              Index step) { return tf::slice(re, axis, begin, end, step); })
      .def_static("split", [](Text re, Texts into, Index axis,
                              const Shape& sizes) { return tf::split(re, into, axis, sizes); })
      .def_static("concatenate", [](Text re, Texts others, Text into,
                                    Index axis) { return tf::concatenate(re, others, into, axis); })
      .def_static("fold_weight_norm", [](Text re) { return tf::fold_weight_norm(re); })
      .def_static("fold_batch_norm",
                  [](Text re, Text norm, double eps, bool transposed) {
                    return tf::fold_batch_norm(re, norm, {eps, transposed});
                  })
      .def_static(
          "merge_lora",
          [](const std::filesystem::path& adapter, double scale) {
            return detail::merge_lora_from(adapter, scale,
                                           [](Text path) { return remote::open(path); });
          },
          nb::call_guard<WithoutGil>())
      .def_static("quantize", [](Text re, Text type) { return tf::quantize(re, type); })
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
}

}  // namespace statedict::python
