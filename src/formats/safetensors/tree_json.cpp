#include "formats/safetensors/tree_json.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "formats/safetensors/seal.hpp"
#include "pickle/python_types.hpp"
#include "tree/names.hpp"
#include "tree/plain.hpp"
#include "tree/references.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

class TreeEncoder {
 public:
  void encode(const Value& value) {
    if (json.str().size() > Limits{}.header_bytes) {
      fail(ErrorKind::limit,
           "its plain values are more than a safetensors header holds; exclude some, or write a "
           ".pt file");
    }
    if (!can_be_given(value.python_type, value)) return data(value);
    begin("typed").text(python_type_name(value.python_type));
    data(value);
    json.end().end();
  }

  JsonWriter json{JsonWriter::Style::compact};

 private:
  void data(const Value& value) {
    const PythonType type = value.python_type;
    if (const auto* dict = value.get<Dict>()) {
      begin(type == PythonType::counter        ? "counter"
            : type == PythonType::ordered_dict ? "ordered"
                                               : "dict");
      for (const auto& [key, item] : dict->items) {
        encode(*key);
        encode(*item);
      }
      json.end().end();
    } else if (const auto* list = value.get<Sequence>()) {
      array(type == PythonType::size              ? "size"
            : list->type == Sequence::Type::tuple ? "tuple"
            : list->type == Sequence::Type::set   ? "set"
                                                  : "",
            list->items);
    } else if (const auto* string = value.get<String>()) {
      text(*string, type);
    } else if (const auto* real = value.get<double>()) {
      std::isfinite(*real) ? json.literal(real_text(*real))
                           : tagged("float", fmt::format("{}", *real));
    } else if (const auto* number = value.get<std::int64_t>()) {
      json.integer(*number);
    } else if (const auto* flag = value.get<bool>()) {
      json.boolean(*flag);
    } else if (const auto* bytes = value.get<Bytes>()) {
      hex(type == PythonType::plain ? "bytes" : "bytearray", bytes->data);
    } else if (const auto* big = value.get<BigInteger>()) {
      hex("int", big->bytes);
    } else if (const auto* dtype = value.get<Global>()) {
      tagged("dtype", dtype->name.substr(dtype->name.find('.') + 1));
    } else if (as_complex(value)) {
      array("complex", value.get<Object>()->arguments);
    } else {
      json.literal(value.is<TensorValue>() ? "{}" : "null");
    }
  }

  JsonWriter& begin(std::string_view tag) { return json.begin_object().key(tag).begin_array(); }

  JsonWriter& tagged(std::string_view tag, std::string_view content) {
    return json.begin_object().key(tag).text(content).end();
  }

  void array(std::string_view tag, const std::vector<const Value*>& items) {
    tag.empty() ? json.begin_array() : begin(tag);
    for (const Value* item : items) encode(*item);
    tag.empty() ? json.end() : json.end().end();
  }

  void hex(std::string_view tag, std::string_view bytes) {
    constexpr std::string_view kHex = "0123456789abcdef";
    std::string digits;
    for (const char byte : bytes) digits += {kHex[byte >> 4 & 15], kHex[byte & 15]};
    tagged(tag, digits);
  }

  void text(std::string_view content, PythonType type) {
    if (!is_utf8(content)) return hex(is_python_text(content) ? "text" : "bytes", content);
    type == PythonType::device   ? tagged("device", content)
    : type == PythonType::layout ? tagged("layout", content)
                                 : json.text(content);
  }
};

// Each function returns null for JSON that we did not write, or that does not fit the tensors.
class Decoder {
 public:
  Decoder(const Dict& flat, Tree& tree) : flat_(flat), tree_(tree), index_(flat.items.size()) {
    for (std::size_t i = 0; i < flat.items.size(); ++i) {
      if (const auto* name = flat.items[i].first->get<String>()) index_.insert(*name, i);
    }
  }

  const Value* run(const Value& json) {
    const Value* const root = decode(json, 0);
    const bool all_used = std::ranges::count(used_, true) == std::ssize(used_);
    return all_used ? root : nullptr;
  }

 private:
  const Value* decode(const Value& json, std::size_t depth) {
    if (depth > tree_.limits.depth) fail_limit("the nesting depth", "depth", tree_.limits.depth);
    if (const auto* list = json.get<Sequence>()) return container("list", *list, depth);
    if (const auto* object = json.get<Dict>()) return tagged(*object, depth);
    return tree_.add(shallow_copy(json));
  }

  const Value* tagged(const Dict& json, std::size_t depth) {
    if (json.items.empty()) return tensor(depth == 0 ? kBareTensorName : name_);
    const String& tag = *json.items[0].first->get<String>();
    const Value& content = *json.items[0].second;
    if (const auto* list = content.get<Sequence>()) {
      return tag == "typed" ? typed(*list, depth) : container(tag, *list, depth);
    }
    if (!content.is<String>()) return nullptr;
    const std::string_view text = *content.get<String>();
    if (tag == "dtype") {
      const std::string name = "torch." + std::string(text);
      return is_torch_constant(name) ? tree_.add(Global{name}) : nullptr;
    }
    if (tag == "device") return tree_.add(Value{String(std::string(text)), PythonType::device});
    if (tag == "layout") return tree_.add(Value{String(std::string(text)), PythonType::layout});
    if (tag == "float")
      return tree_.add(text.ends_with("nan") ? std::nan("") : text == "inf" ? HUGE_VAL : -HUGE_VAL);
    std::string bytes(text.size() / 2, '\0');
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      unsigned byte = 0;
      std::from_chars(text.data() + 2 * i, text.data() + 2 * i + 2, byte, 16);
      bytes[i] = static_cast<char>(byte);
    }
    if (tag == "int") return tree_.add(BigInteger{std::move(bytes)});
    if (tag == "text") return tree_.add(std::move(bytes));
    if (tag == "bytearray") return tree_.add(Value{Bytes{std::move(bytes)}, PythonType::bytearray});
    return tag == "bytes" ? tree_.add(Bytes{std::move(bytes)}) : nullptr;
  }

  const Value* typed(const Sequence& json, std::size_t depth) {
    if (json.items.size() != 2 || !json.items[0]->is<String>() ||
        find_item(json.items[1], "typed") != nullptr) {
      return nullptr;
    }
    const Value* const value = decode(*json.items[1], depth);
    const PythonType type = parse_python_type(*json.items[0]->get<String>());
    if (value == nullptr || !can_be_given(type, *value)) return value;
    Value* const copy = tree_.add(shallow_copy(*value));
    copy->python_type = type;
    return copy;
  }

  const Value* container(std::string_view tag, const Sequence& json, std::size_t depth) {
    const bool is_dict = tag == "dict" || tag == "ordered" || tag == "counter";
    const std::size_t length = name_.size();
    std::vector<const Value*> items;
    for (const Value* item : json.items) {
      // A dict's keys and values take turns.
      if (!is_dict || items.size() % 2 == 1) {
        if (depth > 0) name_ += '.';
        name_ += is_dict ? key_text(*items.back()) : std::to_string(items.size());
      }
      if (items.emplace_back(decode(*item, depth + 1)) == nullptr) return nullptr;
      name_.resize(length);
    }
    if (!is_dict) return sequence(tag, std::move(items));
    Dict dict;
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
      if (!is_plain_key(*items[i])) return nullptr;
      dict.items.emplace_back(items[i], items[i + 1]);
    }
    const PythonType type = tag == "counter"   ? PythonType::counter
                            : tag == "ordered" ? PythonType::ordered_dict
                                               : PythonType::plain;
    return items.size() % 2 == 0 ? tree_.add(Value{std::move(dict), type}) : nullptr;
  }

  const Value* sequence(std::string_view tag, std::vector<const Value*> items) {
    using enum Sequence::Type;
    if (tag == "list") return tree_.add(Sequence{list, std::move(items)});
    if (tag == "tuple") return tree_.add(Sequence{tuple, std::move(items)});
    if (tag == "set") return tree_.add(Sequence{set, std::move(items)});
    if (tag == "size" && std::ranges::all_of(items, &Value::is<std::int64_t>)) {
      return tree_.add(Value{Sequence{tuple, std::move(items)}, PythonType::size});
    }
    const Value* const number = tree_.add(Object{std::string(kComplexClass), std::move(items)});
    return tag == "complex" && as_complex(*number) ? number : nullptr;
  }

  // A tensor's place gives its name, so the tree cannot rename what other tools see.
  const Value* tensor(std::string_view name) {
    const std::optional<std::size_t> position = index_.find(name);
    if (!position || used_[*position]) return nullptr;
    used_[*position] = true;
    return flat_.items[*position].second;
  }

  const Dict& flat_;
  Tree& tree_;
  NameIndex index_;
  std::vector<bool> used_ = std::vector<bool>(flat_.items.size());
  std::string name_;
};

}  // namespace

std::string encode_tree(const Value& root) {
  const auto is_flat = [](const Dict::Item& item) {
    return item.first->is<String>() && item.second->is<TensorValue>() &&
           item.second->python_type == PythonType::plain;
  };
  TreeEncoder encoder;
  if (!root.is<Dict>() || root.python_type > PythonType::ordered_dict ||
      !std::ranges::all_of(root.get<Dict>()->items, is_flat)) {
    encoder.encode(root);
  }
  return encoder.json.str();
}

const Value* restore_tree(const Value* flat, Tree& tree) {
  const auto item = std::ranges::find(
      tree.metadata, kTreeKey, [](const auto& pair) { return std::string_view(pair.first); });
  if (item == tree.metadata.end()) return flat;
  const std::string& text = item->second;
  Tree scratch;
  // A level of the tree takes at most four of JSON.
  scratch.limits.depth = 4 * std::min<std::uint64_t>(tree.limits.depth, text.size()) + 16;
  scratch.limits.visits = text.size() + 1;
  const Value* json = nullptr;
  try {
    json = parse_json_tree(text, scratch);
  } catch (const Error&) {
    return flat;
  }
  const Value* const root = Decoder(*flat->get<Dict>(), tree).run(*json);
  if (root == nullptr) return flat;
  tree.metadata.erase(item);
  return root;
}

}  // namespace statedict::detail
