#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "gil.hpp"
#include "pickle/python_types.hpp"
#include "tensor/dtype.hpp"
#include "tree/plain.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;
using namespace nb::literals;

// Whatever the limit, the recursion must fit a thread's stack.
constexpr std::uint64_t kDeepest = 4000;
// Python hashes a key part by part, and shared references can make the parts exponentially many.
constexpr int kMostKeyParts = 4096;

class Converter {
 public:
  Converter(const Subtree& subtree, TreeTensors& tensors, nb::handle framework)
      : subtree_(subtree), tensors_(tensors), framework_(framework), flats_(tensors.blocks.size()) {
    constexpr std::size_t kHeapPerTensor = 600;  // About what PyTorch's objects take.
    expect_small_allocations(tensors.views.size() * kHeapPerTensor);
  }

  nb::object convert(const Value& value) {
    if (value.is<None>()) return nb::none();
    if (const auto* flag = value.get<bool>()) return typed(value, nb::bool_(*flag));
    if (const auto* integer = value.get<std::int64_t>()) return typed(value, nb::int_(*integer));
    if (const auto* real = value.get<double>()) return typed(value, nb::float_(*real));
    if (const auto known = numbers_.find(&value)) return made_[*known];
    descend();
    const nb::object made = make(value);
    --depth_;
    // A tuple that contains itself, by way of a list, was finished further down.
    nb::object& first = remember(value, made);
    return first.is(made) ? first = typed(value, made) : first;
  }

 private:
  nb::object typed(const Value& value, const nb::object& made) {
    // The types up to `counter` have been made as they should be.
    if (value.python_type <= PythonType::counter || framework_.is_none()) return made;
    return call(framework_.attr("typed"), made,
                text_to_python(python_type_name(value.python_type)));
  }

  void descend() {
    const std::uint64_t most = std::min(subtree_.tree->limits.depth, kDeepest);
    if (depth_++ > most) fail_limit(subtree_.description() + ": the nesting", "depth", most);
  }

  // The result lasts until the next call.
  nb::object& remember(const Value& value, const nb::object& made) {
    const auto [number, is_new] = numbers_.insert(&value);
    return is_new ? made_.emplace_back(made) : made_[number];
  }

  nb::object make(const Value& value) {
    if (const auto* text = value.get<String>()) return text_to_python(*text);
    if (value.is<TensorValue>())
      return tensor(
          tensors_.views.at(tensors_.numbers.find(&value).value_or(tensors_.views.size())));
    if (const auto* bytes = value.get<Bytes>()) {
      return nb::bytes(bytes->data.data(), bytes->data.size());
    }
    if (const auto* big = value.get<BigInteger>()) {
      const nb::bytes digits(big->bytes.data(), big->bytes.size());
      return nb::int_(0).attr("from_bytes")(digits, "little", "signed"_a = true);
    }
    if (const auto* global = value.get<Global>()) {
      return call(framework_.attr("reference"), text_to_python(global->name));
    }
    if (const auto* items = value.get<Sequence>()) return sequence(value, *items);
    if (const auto* items = value.get<detail::Dict>()) return dict(value, *items);
    return object(value, *value.get<Object>());
  }

  nb::object tensor(const TensorPlace& view) {
    const DType dtype = view.tensor->dtype;
    nb::object& type = dtypes_[static_cast<std::size_t>(dtype)];
    if (!type.is_valid()) {
      type = call(framework_.attr("dtype"), text_to_python(to_string(dtype)),
                  text_to_python(view.name));
    }
    const nb::object shape = shape_to_python(view.tensor->shape);
    const nb::object strides = shape_to_python(view.strides);
    if (view.tensor->numel() == 0 || flats_.empty())
      return call(framework_.attr("empty"), shape, strides, type);
    nb::object& flat = flats_[view.block];
    if (!flat.is_valid()) flat = call(flat_, std::move(tensors_.blocks[view.block]), type);
    return call(view_, flat, shape, strides, view.offset, view.is_alone);
  }

  nb::object sequence(const Value& value, const Sequence& sequence) {
    nb::list items;
    if (sequence.type == Sequence::Type::set) {
      for (const Value* item : sequence.items) items.append(key(*item));
      return checked(PySet_New(items.ptr()));
    }
    if (sequence.type == Sequence::Type::list) remember(value, items);
    extend(items, sequence.items);
    if (sequence.type == Sequence::Type::list) return items;
    return nb::tuple(items);
  }

  nb::object dict(const Value& value, const detail::Dict& dict) {
    nb::object made = value.python_type == PythonType::counter ? call(counter_)
                      : value.python_type == PythonType::ordered_dict || dict.metadata != nullptr
                          ? ordered_dict_()
                          : nb::dict();
    remember(value, made);
    update(made, dict.items);
    if (dict.metadata != nullptr) made.attr("_metadata") = convert(*dict.metadata);
    return made;
  }

  nb::object object(const Value& value, const Object& object) {
    if (const auto number = as_complex(value)) {
      return checked(PyComplex_FromDoubles(number->real(), number->imag()));
    }
    nb::object made = remember(value, call(object_, text_to_python(object.class_name)));
    extend(made.attr("args"), object.arguments);
    update(made.attr("kwargs"), object.keywords);
    if (object.state != nullptr) made.attr("state") = convert(*object.state);
    extend(made.attr("elements"), object.elements);
    update(made.attr("items"), object.items);
    return made;
  }

  void extend(const nb::object& list, const std::vector<const Value*>& values) {
    for (const Value* value : values) nb::borrow<nb::list>(list).append(convert(*value));
  }

  void update(const nb::object& mapping, const std::vector<detail::Dict::Item>& items) {
    for (const auto& [name, value] : items) {
      const nb::object made = key(*name);
      mapping[made] = convert(*value);
    }
  }

  nb::object key(const Value& value) {
    int parts_left = kMostKeyParts;
    return key(value, parts_left);
  }

  // A set can only have been a frozenset here.
  nb::object key(const Value& value, int& parts_left) {
    const auto* sequence = value.get<Sequence>();
    if (--parts_left < 0) {
      fail(ErrorKind::unsupported, "{} has a key of more than {} parts", subtree_.description(),
           kMostKeyParts);
    }
    if (value.is<detail::Dict>() || value.python_type == PythonType::bytearray ||
        (sequence && sequence->type == Sequence::Type::list)) {
      fail(ErrorKind::corrupt, "{} has the key {}, which Python cannot hash",
           subtree_.description(), repr(value, 80));
    }
    if (sequence == nullptr) return convert(value);
    nb::list items;
    descend();
    for (const Value* item : sequence->items) items.append(key(*item, parts_left));
    --depth_;
    if (sequence->type == Sequence::Type::set) return checked(PyFrozenSet_New(items.ptr()));
    return typed(value, nb::tuple(items));
  }

  const Subtree& subtree_;
  TreeTensors& tensors_;
  nb::handle framework_;
  std::vector<nb::object> flats_;
  nb::object flat_ = nb::getattr(framework_, "flat", nb::none());
  nb::object view_ = nb::getattr(framework_, "view", nb::none());
  nb::object object_ = nb::module_::import_("statedict._data").attr("Object");
  nb::object ordered_dict_ = nb::module_::import_("collections").attr("OrderedDict");
  nb::object counter_ = nb::module_::import_("collections").attr("Counter");
  std::array<nb::object, kDTypeCount> dtypes_;
  AddressIndex numbers_;  // Of the values in `made_`.
  LongList<nb::object> made_;
  std::uint64_t depth_ = 0;
};

}  // namespace

nb::object to_python(const Checkpoint& checkpoint, TreeTensors& tensors, nb::handle framework) {
  const Subtree& subtree = Internal::subtree(checkpoint);
  // Nothing that is made here is garbage, and looking for some would take a third of the time.
  struct Pause {
    bool was_collecting = PyGC_Disable() != 0;
    ~Pause() {
      if (was_collecting) PyGC_Enable();
    }
  };
  const Pause pause;
  return Converter(subtree, tensors, framework).convert(*subtree.root);
}

nb::object text_to_python(std::string_view text) {
  if (PyObject* const made = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass")) {
    return nb::steal(made);
  }
  PyErr_Clear();
  return nb::bytes(text.data(), text.size());
}

nb::object shape_to_python(Extents shape) {
  nb::object extents = checked(PyTuple_New(std::ssize(shape)));
  for (Py_ssize_t axis = 0; axis < std::ssize(shape); ++axis) {
    PyTuple_SetItem(extents.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  }
  return extents;
}

}  // namespace statedict::python
