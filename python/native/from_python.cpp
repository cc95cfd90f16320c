#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "gil.hpp"
#include "pickle/python_types.hpp"
#include "tensor/part.hpp"
#include "tree/names.hpp"
#include "tree/references.hpp"
#include "tree/subtree.hpp"
#include "trees.hpp"

namespace statedict::python {
namespace {

using namespace detail;
using namespace nb::literals;

// Knows Python's built-in types, and asks statedict/_describe.py about all others, and about their
// subclasses.
class Describer {
 public:
  Describer(Tree& tree, std::vector<nb::object>& owners) : tree_(tree), owners_(owners) {}

  const Value* describe(nb::handle object) {
    PyObject* const raw = object.ptr();
    if (object.is_none()) return tree_.add(None{});
    if (PyBool_Check(raw)) return tree_.add(raw == Py_True);
    if (PyLong_CheckExact(raw)) return integer(object);
    if (PyFloat_CheckExact(raw)) return tree_.add(PyFloat_AsDouble(raw));
    if (PyUnicode_CheckExact(raw)) return tree_.add(text(object));
    if (PyBytes_CheckExact(raw)) return tree_.add(Bytes{bytes(object)});
    if (const auto known = made_.find(raw); known != made_.end()) return known->second;
    if (++depth_ > tree_.limits.depth) {
      fail(ErrorKind::limit, "the object is nested more than {} deep", tree_.limits.depth);
    }
    // Holding it also keeps its address from being given to another.
    owners_.push_back(nb::borrow(object));
    Value& value = *tree_.add(None{});
    made_.emplace(raw, &value);
    const Value* const result = fill(value, object);
    --depth_;
    return made_[raw] = result;
  }

  [[nodiscard]] std::vector<std::string> notes() const {
    auto all = nb::cast<std::vector<std::string>>(call(describer_.attr("notes")));
    if (!weightless_.empty()) {
      all.push_back("these modules have no weights, so only an empty dict stands for each: " +
                    list_text(weightless_));
    }
    return all;
  }

 private:
  static std::string text(nb::handle object) {
    return bytes(checked(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogatepass")));
  }

  static PythonType type_of(nb::handle described) {
    return parse_python_type(nb::cast<std::string>(described.attr("python_type")));
  }

  static std::string bytes(nb::handle object) {
    const auto held = nb::borrow<nb::bytes>(object);
    return {held.c_str(), held.size()};
  }

  const Value* integer(nb::handle object) {
    int overflow = 0;
    const std::int64_t small = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return tree_.add(small);
    const std::size_t length = nb::cast<std::size_t>(object.attr("bit_length")()) / 8 + 1;
    return tree_.add(
        BigInteger{bytes(object.attr("to_bytes")(length, "little", "signed"_a = true))});
  }

  // Returns `value`, or the root of a checkpoint that `object` stands for.
  const Value* fill(Value& value, nb::handle object) {
    if (fill_container(value, object)) return &value;
    const nb::object described = ask_python(object);
    owners_.push_back(described);
    if (PyDict_Check(described.ptr()) && nb::len(described) == 0 &&
        nb::hasattr(object, "forward")) {
      weightless_.push_back(name());
    }
    if (nb::isinstance<Checkpoint>(described)) {
      const Subtree& subtree = Internal::subtree(nb::cast<const Checkpoint&>(described));
      tree_.graft(subtree.tree);
      if (depth_ == 1) tree_.take_origin(*subtree.tree);
      return subtree.root;
    }
    if (nb::isinstance(described, memory_)) {
      value.data = TensorValue{tree_.share(tensor(described))};
      value.python_type = type_of(described);
    } else if (nb::isinstance(described, typed_)) {
      value = shallow_copy(*describe(described.attr("value")));
      value.python_type = type_of(described);
    } else if (nb::isinstance(described, global_)) {
      value.data = Global{text(described.attr("name"))};
    } else if (nb::isinstance(described, object_)) {
      const nb::object state = described.attr("state");
      value.data = std::make_unique<Object>(
          Object{text(described.attr("class_name")), elements(described.attr("args")),
                 items(described.attr("kwargs")), state.is_none() ? nullptr : describe(state),
                 elements(described.attr("elements")), items(described.attr("items"))});
    } else if (!fill_container(value, described)) {
      return describe(described);
    }
    return &value;
  }

  bool fill_container(Value& value, nb::handle object) {
    PyObject* const raw = object.ptr();
    if (const bool ordered = object.type().is(ordered_dict_); ordered || PyDict_CheckExact(raw)) {
      const nb::object metadata =
          ordered ? nb::getattr(object, "_metadata", nb::none()) : nb::none();
      value.data = detail::Dict{items(object), metadata.is_none() ? nullptr : describe(metadata)};
      if (ordered) value.python_type = PythonType::ordered_dict;
    } else if (PyList_CheckExact(raw) || PyTuple_CheckExact(raw) || PySet_CheckExact(raw)) {
      using enum Sequence::Type;
      value.data = Sequence{PyList_Check(raw)    ? list
                            : PyTuple_Check(raw) ? tuple
                                                 : set,
                            elements(object)};
    } else {
      return false;
    }
    return true;
  }

  nb::object ask_python(nb::handle object) {
    try {
      return call(describer_, object);
    } catch (const nb::python_error& error) {
      if (!error.matches(unsupported_)) throw;
      fail(ErrorKind::unsupported, "{} is {}", printable(name()), nb::str(error.value()).c_str());
    }
  }

  [[nodiscard]] std::string name() const {
    std::string name;
    for (const Value* key : path_) name = join_name(name, key_text(*key));
    return name.empty() ? "the object" : name;
  }

  const Value* child(const Value& key, nb::handle object) {
    path_.push_back(&key);
    const Value* const value = describe(object);
    path_.pop_back();
    return value;
  }

  std::vector<const Value*> elements(nb::handle iterable) {
    std::vector<const Value*> values;
    for (const nb::handle element : iterable) {
      values.push_back(child({static_cast<std::int64_t>(values.size())}, element));
    }
    return values;
  }

  std::vector<detail::Dict::Item> items(nb::handle mapping) {
    std::vector<detail::Dict::Item> pairs;
    const nb::object view = call(mapping.attr("items"));
    for (const nb::handle pair : view) {
      const Value* const key = describe(nb::object(pair[0]));
      pairs.emplace_back(key, child(*key, nb::object(pair[1])));
    }
    return pairs;
  }

  LazyTensor tensor(nb::handle memory) {
    const auto name = nb::cast<std::string>(memory.attr("dtype"));
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype) fail(ErrorKind::unsupported, "the dtype {} is not known", name);
    const auto address = nb::cast<std::uintptr_t>(memory.attr("address"));
    const Buffer buffer{reinterpret_cast<void*>(address), *dtype,
                        nb::cast<Shape>(memory.attr("shape")),
                        nb::cast<Shape>(memory.attr("strides"))};
    LazyTensor tensor = lazy_tensor(buffer);
    if (nb::cast<bool>(memory.attr("is_pytorch"))) tensor.keep_strides(buffer.strides);
    for (Piece& piece : tensor.pieces) {
      // Tensors are tied only if their storage is one object.
      const std::pair range(address, piece.storage->size());
      piece.storage = storages_.try_emplace(range, piece.storage).first->second;
      piece.encoding = {.conjugated = nb::cast<bool>(memory.attr("conjugated")),
                        .negated = nb::cast<bool>(memory.attr("negated"))};
    }
    const nb::object part = memory.attr("part");
    if (part.is_none()) return tensor;
    return as_part_of(tensor, nb::cast<Shape>(part[0]), nb::cast<Shape>(part[1]));
  }

  Tree& tree_;
  std::vector<nb::object>& owners_;
  nb::module_ module_ = nb::module_::import_("statedict._describe");
  nb::object describer_ = call(module_.attr("Describer"));
  nb::object memory_ = module_.attr("Memory");
  nb::object typed_ = module_.attr("Typed");
  nb::object unsupported_ = module_.attr("Unsupported");
  nb::object global_ = module_.attr("Global");
  nb::object object_ = module_.attr("Object");
  nb::object ordered_dict_ = nb::module_::import_("collections").attr("OrderedDict");
  std::unordered_map<PyObject*, const Value*> made_;
  std::map<std::pair<std::uintptr_t, std::uint64_t>, StoragePtr> storages_;
  std::vector<const Value*> path_;       // The keys that lead here.
  std::vector<std::string> weightless_;  // The modules whose `state_dict()` was empty.
  std::uint64_t depth_ = 0;
};

}  // namespace

Checkpoint from_python(nb::handle root, std::vector<nb::object>& owners) {
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = "the object";
  Describer describer(*tree, owners);
  const Value* const value = describer.describe(root);
  for (std::string& note : describer.notes()) tree->add_note(std::move(note));
  return Internal::checkpoint(tree, value);
}

}  // namespace statedict::python
