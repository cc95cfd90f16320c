#include "pickle/python_types.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"
#include "tree/names.hpp"
#include "tree/plain.hpp"
#include "tree/references.hpp"

namespace statedict::detail {
namespace {

// In the order of `PythonType`.
constexpr auto kPythonTypeNames = std::to_array<std::string_view>(
    {"plain", "OrderedDict", "Counter", "Size", "device", "layout", "bytearray", "requires_grad",
     "Parameter", "frozen_Parameter", "ndarray", "Path", "frozenset", "deque"});
static_assert(kPythonTypeNames.size() == static_cast<std::size_t>(PythonType::deque) + 1);

constexpr auto kDictFactories = std::to_array<std::string_view>(
    {"None", "int", "float", "bool", "str", "list", "tuple", "set", "dict"});

std::uint32_t place_after(PythonType first, PythonType type) {
  return static_cast<std::uint32_t>(type) - static_cast<std::uint32_t>(first);
}

PythonType type_after(PythonType first, std::uint64_t place) {
  return static_cast<PythonType>(static_cast<std::uint32_t>(first) + place);
}

// Calls `visit` with a reference to each element, key and item, in the order of the pickle.
template <class AnyValue, class Visit>
void for_each_pickled(AnyValue& value, const Visit& visit) {
  if (auto* const sequence = value.template get<Sequence>()) {
    for (auto& item : sequence->items) visit(item);
  } else if (auto* const dict = value.template get<Dict>()) {
    for (auto& item : dict->items) {
      visit(item.first);
      visit(item.second);
    }
  }
}

void encode_types_below(const Value& value, std::uint64_t& position, std::string& out) {
  if (is_beyond_torch_load(value.python_type)) {
    out += fmt::format("{} {}\n", position, python_type_name(value.python_type));
  }
  ++position;
  for_each_pickled(value, [&](const Value* child) { encode_types_below(*child, position, out); });
}

class TypeRestorer {
 public:
  TypeRestorer(std::string_view record, Tree& tree) : rest_(record), tree_(tree) { read_line(); }

  void visit(const Value*& reference) {
    if (!wanted_) return;
    guard_.visit();
    if (position_++ == *wanted_) {
      give_type(reference);
      read_line();
    }
    if (!is_container(*reference) || !guard_.enter(*reference)) return;
    for_each_pickled(const_cast<Value&>(*reference), [this](const Value*& child) { visit(child); });
    guard_.leave();
  }

 private:
  void read_line() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    wanted_ = parse_index(line.substr(0, line.find(' ')));
    type_ = parse_python_type(line.substr(line.find(' ') + 1));
  }

  void give_type(const Value*& reference) {
    if (!can_be_given(type_, *reference)) return;
    // The unpickler shares one value among equal small numbers.
    if (is_number(*reference)) reference = tree_.add(shallow_copy(*reference));
    const_cast<Value*>(reference)->python_type = type_;
  }

  std::string_view rest_;
  Tree& tree_;
  WalkGuard guard_{tree_.limits};
  std::uint64_t position_ = 0;
  std::optional<std::uint64_t> wanted_;
  PythonType type_ = PythonType::plain;
};

}  // namespace

std::string python_type_name(PythonType type) {
  using enum PythonType;
  if (type >= bounded_deque) return fmt::format("deque:{}", place_after(bounded_deque, type));
  if (type >= numpy_scalar) {
    return fmt::format("numpy:{}", to_string(static_cast<DType>(place_after(numpy_scalar, type))));
  }
  if (type >= default_dict) {
    return fmt::format("defaultdict:{}", kDictFactories.at(place_after(default_dict, type)));
  }
  return std::string(kPythonTypeNames.at(place_after(plain, type)));
}

PythonType parse_python_type(std::string_view name) {
  using enum PythonType;
  const auto among = [](const auto& names, std::string_view wanted, PythonType first) {
    const auto found = std::ranges::find(names, wanted);
    return found == names.end() ? plain : type_after(first, found - names.begin());
  };
  const std::string_view detail = name.substr(name.find(':') + 1);
  if (name.starts_with("defaultdict:")) return among(kDictFactories, detail, default_dict);
  if (name.starts_with("numpy:")) {
    const std::optional<DType> dtype = parse_dtype(detail);
    return dtype ? type_after(numpy_scalar, static_cast<std::uint64_t>(*dtype)) : plain;
  }
  if (name.starts_with("deque:")) {
    const std::optional<std::uint64_t> most = parse_index(detail);
    const bool fits = most && *most <= std::numeric_limits<std::int32_t>::max();
    return fits ? type_after(bounded_deque, *most) : deque;
  }
  return among(kPythonTypeNames, name, plain);
}

bool can_be_given(PythonType type, const Value& value) {
  using enum PythonType;
  const auto* sequence = value.get<Sequence>();
  if (type >= bounded_deque || type == deque) {
    return sequence != nullptr && sequence->type == Sequence::Type::list;
  }
  if (type >= numpy_scalar) return is_number(value) || value.is<BigInteger>() || as_complex(value);
  if (type >= default_dict) return value.is<Dict>();
  if (type == frozenset) return sequence != nullptr && sequence->type == Sequence::Type::set;
  if (type == path) return value.is<String>();
  return type >= requires_grad && value.is<TensorValue>();
}

std::string encode_types(const Value& root) {
  std::string record;
  std::uint64_t position = 0;
  encode_types_below(root, position, record);
  return record;
}

const Value* restore_types(const Value* root, std::string_view record, Tree& tree) {
  TypeRestorer(record, tree).visit(root);
  return root;
}

}  // namespace statedict::detail
