#include "pickle/builtins.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>

#include "base/name_index.hpp"
#include "pickle/literals.hpp"
#include "pickle/python_types.hpp"

namespace statedict::detail {
namespace {

// Nullopt where the arguments are not what Python writes; the call then stays an object.
using Result = std::optional<Value>;

template <class T>
T copy_of(const T& items, PickleInput& input) {
  input.charge(std::span(items).size_bytes());
  return items;
}

template <class T>
const T* argument(Arguments arguments, std::size_t index) {
  return index < arguments.size() ? arguments[index]->get<T>() : nullptr;
}

Value instance(const std::string& class_name, Arguments arguments, PickleInput& input) {
  input.charge(class_name.size() + arguments.size_bytes());
  return {std::make_unique<Object>(Object{class_name, {arguments.begin(), arguments.end()}})};
}

Result make_dict(Arguments arguments, PickleInput& input) {
  Dict dict;
  if (arguments.size() > 1) return std::nullopt;
  if (const auto* other = argument<Dict>(arguments, 0)) {
    dict.items = copy_of(other->items, input);
  } else if (const auto* pairs = argument<Sequence>(arguments, 0)) {
    input.charge(pairs->items.size() * sizeof(Dict::Item));
    for (const Value* item : pairs->items) {
      const auto* pair = item->get<Sequence>();
      if (pair == nullptr || pair->items.size() != 2) return std::nullopt;
      dict.items.emplace_back(pair->items[0], pair->items[1]);
    }
  } else if (!arguments.empty()) {
    return std::nullopt;
  }
  return Value{std::move(dict)};
}

Result make_defaultdict(Arguments arguments, PickleInput& input) {
  constexpr std::string_view kModule = "builtins.";
  Result dict = make_dict(arguments.subspan(arguments.empty() ? 0 : 1), input);
  const auto* factory = argument<Global>(arguments, 0);
  if (dict && factory != nullptr && factory->name.starts_with(kModule)) {
    // Protocol 2 has the names of Python 2.
    const std::string name = factory->name.substr(kModule.size(), 16);
    dict->python_type = parse_python_type("defaultdict:" + (name == "long"      ? "int"
                                                            : name == "unicode" ? "str"
                                                                                : name));
  } else if (dict && arguments.empty()) {
    dict->python_type = parse_python_type("defaultdict:None");
  }
  return dict;
}

template <Sequence::Type kType>
Result make_sequence(Arguments arguments, PickleInput& input) {
  if (arguments.empty()) return Value{Sequence{kType}};
  const auto* items = argument<Sequence>(arguments, 0);
  if (items == nullptr || arguments.size() > 1) return std::nullopt;
  return Value{Sequence{kType, copy_of(items->items, input)}};
}

// The second argument is the greatest length.
Result make_deque(Arguments arguments, PickleInput& input) {
  Result list = make_sequence<Sequence::Type::list>(
      arguments.first(arguments.size() == 2 ? 1 : arguments.size()), input);
  const auto* most = argument<std::int64_t>(arguments, 1);
  if (list) list->python_type = parse_python_type("deque:" + (most ? std::to_string(*most) : ""));
  return list;
}

Result make_bytes(Arguments arguments, PickleInput& input) {
  if (arguments.empty()) return Value{Bytes{}};
  if (const auto* bytes = argument<Bytes>(arguments, 0)) {
    if (arguments.size() > 1) return std::nullopt;
    return Value{Bytes{copy_of(bytes->data, input)}};
  }
  const auto* text = argument<String>(arguments, 0);
  const auto* encoding = argument<String>(arguments, 1);
  if (text == nullptr || encoding == nullptr || (*encoding != "latin1" && *encoding != "latin-1")) {
    return std::nullopt;
  }
  input.charge(text->size());
  std::optional<std::string> bytes = to_latin1(*text);
  if (!bytes) return std::nullopt;
  return Value{Bytes{*std::move(bytes)}};
}

template <Result (*kMake)(Arguments, PickleInput&), PythonType kType>
Result typed(Arguments arguments, PickleInput& input) {
  Result result = kMake(arguments, input);
  if (result) result->python_type = kType;
  return result;
}

Result make_size(Arguments arguments, PickleInput& input) {
  Result size = make_sequence<Sequence::Type::tuple>(arguments, input);
  const auto is_extent = [](const Value* item) { return item->is<std::int64_t>(); };
  if (size && !std::ranges::all_of(size->get<Sequence>()->items, is_extent)) return std::nullopt;
  return size;
}

Result make_text(Arguments arguments, PickleInput& input) {
  const auto* text = argument<String>(arguments, 0);
  if (text == nullptr || arguments.size() != 1) return std::nullopt;
  return Value{copy_of(*text, input)};
}

// ("cuda", 0) becomes "cuda:0".
Result make_device(Arguments arguments, PickleInput& input) {
  const auto* index = argument<std::int64_t>(arguments, 1);
  if (index == nullptr || *index < 0 || arguments.size() != 2) return make_text(arguments, input);
  Result device = make_text(arguments.first(1), input);
  if (device)
    device->data = String(device->get<String>()->release() + ':' + std::to_string(*index));
  return device;
}

// Below protocol 4, this is how a nested class or a static method is named.
Result make_attribute(Arguments arguments, PickleInput& input) {
  const auto* owner = argument<Global>(arguments, 0);
  const auto* name = argument<String>(arguments, 1);
  if (owner == nullptr || name == nullptr || arguments.size() != 2) return std::nullopt;
  return Value{Global{copy_of(owner->name, input) + '.' + copy_of(*name, input).release()}};
}

// dill, which some trainers save with, names Python's own types by a call.
Result make_type(Arguments arguments, PickleInput& input) {
  const auto* name = argument<String>(arguments, 0);
  if (name == nullptr || arguments.size() != 1) return std::nullopt;
  return Value{
      Global{"builtins." + (*name == "SetType" ? "set" : copy_of(*name, input).release())}};
}

Result make_new_object(Arguments arguments, PickleInput& input) {
  const auto* type = argument<Global>(arguments, 0);
  if (type == nullptr) return std::nullopt;
  return instance(type->name, arguments.subspan(1), input);
}

// Below protocol 2, an instance is (class, built-in base, the base's value).
Result reconstruct(Arguments arguments, PickleInput& input) {
  const auto* type = argument<Global>(arguments, 0);
  if (type == nullptr || arguments.size() != 3) return std::nullopt;
  Value value = instance(type->name, {}, input);
  Object& object = *value.get<Object>();
  if (const auto* dict = argument<Dict>(arguments, 2)) {
    object.items = copy_of(dict->items, input);
  } else if (const auto* sequence = argument<Sequence>(arguments, 2)) {
    (sequence->type == Sequence::Type::tuple ? object.arguments : object.elements) =
        copy_of(sequence->items, input);
  } else if (!arguments[2]->is<None>()) {
    object.arguments = {arguments[2]};
  }
  return value;
}

struct Builtin {
  std::string_view name;
  Result (*call)(Arguments, PickleInput&);
};

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"collections.OrderedDict", typed<make_dict, PythonType::ordered_dict>},
    {"collections.Counter", typed<make_dict, PythonType::counter>},
    {"collections.defaultdict", make_defaultdict},
    {"collections.deque", make_deque},
    {"builtins.dict", make_dict},
    {"builtins.list", make_sequence<Sequence::Type::list>},
    {"builtins.tuple", make_sequence<Sequence::Type::tuple>},
    {"builtins.set", make_sequence<Sequence::Type::set>},
    {"builtins.frozenset", typed<make_sequence<Sequence::Type::set>, PythonType::frozenset>},
    {"builtins.bytes", make_bytes},
    {"builtins.bytearray", typed<make_bytes, PythonType::bytearray>},
    {"builtins.getattr", make_attribute},
    {"_codecs.encode", make_bytes},
    {"copyreg.__newobj__", make_new_object},
    {"copyreg._reconstructor", reconstruct},
    {"dill._dill._load_type", make_type},
    {"torch.Size", typed<make_size, PythonType::size>},
    {"torch.device", typed<make_device, PythonType::device>},
    {"torch.serialization._get_layout", typed<make_text, PythonType::layout>},
});

template <class T>
void append_field(std::string& out, char tag, T field) {
  out += tag;
  out += as_text(std::as_bytes(std::span(&field, 1)));
}

// Appends bytes that are the same for keys that Python finds equal, such as 1, 1.0 and True. Other
// objects, and what lies deep within a tuple, equal only themselves.
void append_identity(std::string& out, const Value& key, int depth, PickleInput& input) {
  constexpr int kDeepest = 8;
  const auto append_text = [&](char tag, std::string_view text) {
    append_field(out, tag, text.size());
    out += copy_of(text, input);
  };
  const auto* real = key.get<double>();
  const auto* tuple = key.get<Sequence>();
  input.charge(1 + sizeof(std::int64_t));
  if (const auto* text = key.get<String>()) {
    append_text(key.python_type == PythonType::plain ? 't' : 'd', *text);
  } else if (const auto* bytes = key.get<Bytes>()) {
    append_text('b', bytes->data);
  } else if (const auto* big = key.get<BigInteger>()) {
    append_text('l', big->bytes);
  } else if (const auto* integer = key.get<std::int64_t>()) {
    append_field(out, 'i', *integer);
  } else if (const auto* flag = key.get<bool>()) {
    append_field(out, 'i', std::int64_t{*flag});
  } else if (real != nullptr && std::trunc(*real) == *real && std::abs(*real) < 0x1p63) {
    append_field(out, 'i', static_cast<std::int64_t>(*real));
  } else if (real != nullptr && !std::isnan(*real)) {
    append_field(out, 'f', *real);
  } else if (tuple != nullptr && tuple->type == Sequence::Type::tuple && depth < kDeepest) {
    append_field(out, '(', tuple->items.size());
    for (const Value* item : tuple->items) append_identity(out, *item, depth + 1, input);
  } else {
    append_field(out, 'o', reinterpret_cast<std::uintptr_t>(&key));
  }
}

}  // namespace

Global python_global(std::string_view module, std::string_view name) {
  if (module == "__builtin__") module = "builtins";
  if (module == "copy_reg") module = "copyreg";
  return {std::string(module).append(".").append(name)};
}

Value call_inertly(const Value& callable, Arguments arguments, PickleInput& input) {
  const auto* global = callable.get<Global>();
  if (global == nullptr) {
    // The result of one call is called in turn, which Python spells operator.call(f, ...).
    Value value = instance("operator.call", arguments, input);
    std::vector<const Value*>& all = value.get<Object>()->arguments;
    all.insert(all.begin(), &callable);
    return value;
  }
  const auto* const builtin = std::ranges::find(kBuiltins, global->name, &Builtin::name);
  if (builtin != kBuiltins.end()) {
    if (Result result = builtin->call(arguments, input)) return *std::move(result);
  }
  return instance(global->name, arguments, input);
}

void merge_equal_keys(std::vector<Dict::Item>& items, PickleInput& input) {
  if (items.size() < 2) return;
  const bool all_text = std::ranges::all_of(items, [](const Dict::Item& item) {
    return item.first->is<String>() && item.first->python_type == PythonType::plain;
  });
  std::vector<std::string> identities(all_text ? 0 : items.size());
  NameIndex seen(items.size());
  std::size_t kept = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (all_text && i + NameIndex::kAhead < items.size())
      seen.prefetch(*items[i + NameIndex::kAhead].first->get<String>());
    if (!all_text) append_identity(identities[i], *items[i].first, 0, input);
    const std::string_view key =
        all_text ? std::string_view(*items[i].first->get<String>()) : identities[i];
    input.charge(key.size() / sizeof(std::size_t));  // Hashing goes a word at a time.
    if (const std::optional<std::size_t> earlier = seen.insert(key, kept)) {
      items[*earlier].second = items[i].second;
    } else {
      items[kept++] = items[i];
    }
  }
  items.resize(kept);
}

}  // namespace statedict::detail
