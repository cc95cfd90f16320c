#include "formats/safetensors/tree_json.hpp"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/safetensors/seal.hpp"
#include "tree/names.hpp"
#include "tree/plain.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

namespace dom = simdjson::dom;

void append_hex(std::string& out, std::string_view tag, std::string_view bytes) {
  constexpr std::string_view kHex = "0123456789abcdef";
  out += fmt::format(R"({{"{}":")", tag);
  for (const char byte : bytes) out += {kHex[byte >> 4 & 15], kHex[byte & 15]};
  out += "\"}";
}

void append_text(std::string& out, std::string_view text, PythonType type) {
  if (!is_utf8(text)) return append_hex(out, is_python_text(text) ? "text" : "bytes", text);
  if (type == PythonType::plain) return append_json_string(out, text);
  append_json_string(out += type == PythonType::device ? R"({"device":)" : R"({"layout":)", text);
  out += '}';
}

void encode(std::string& out, const Value& value);

template <class Items, class Encode>
void append_array(std::string& out, std::string_view tag, const Items& items, Encode encode_item) {
  out += tag.empty() ? "[" : fmt::format(R"({{"{}":[)", tag);
  for (const auto& item : items) {
    if (out.back() != '[') out += ',';
    encode_item(item);
  }
  out += tag.empty() ? "]" : "]}";
}

void encode(std::string& out, const Value& value) {
  if (out.size() > Limits{}.header_bytes) {
    fail(ErrorKind::limit,
         "its plain values are more than a safetensors header holds; exclude "
         "some, or write a .pt file");
  }
  if (const auto* dict = value.get<Dict>()) {
    const std::string_view tag = value.python_type == PythonType::counter        ? "counter"
                                 : value.python_type == PythonType::ordered_dict ? "ordered"
                                                                                 : "dict";
    append_array(out, tag, dict->items, [&](const Dict::Item& item) {
      encode(out, *item.first);
      encode(out += ',', *item.second);
    });
  } else if (const auto* list = value.get<Sequence>()) {
    const std::string_view tag = value.python_type == PythonType::size ? "size"
                                 : list->type == Sequence::Type::tuple ? "tuple"
                                 : list->type == Sequence::Type::set   ? "set"
                                                                       : "";
    append_array(out, tag, list->items, [&](const Value* item) { encode(out, *item); });
  } else if (const auto* text = value.get<std::string>()) {
    append_text(out, *text, value.python_type);
  } else if (const auto* real = value.get<double>()) {
    out += std::isfinite(*real) ? real_text(*real) : fmt::format(R"({{"float":"{}"}})", *real);
  } else if (const auto* number = value.get<std::int64_t>()) {
    out += std::to_string(*number);
  } else if (const auto* flag = value.get<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* bytes = value.get<Bytes>()) {
    append_hex(out, value.python_type == PythonType::plain ? "bytes" : "bytearray", bytes->data);
  } else if (const auto* big = value.get<BigInteger>()) {
    append_hex(out, "int", big->bytes);
  } else if (const auto* dtype = value.get<Global>()) {
    out += fmt::format(R"({{"dtype":"{}"}})", dtype->name.substr(dtype->name.find('.') + 1));
  } else if (as_complex(value)) {
    append_array(out, "complex", value.get<Object>()->arguments,
                 [&](const Value* part) { encode(out, *part); });
  } else {
    out += value.is<TensorValue>() ? "{}" : "null";
  }
}

// Each function returns null for JSON that we did not write, or that does not fit the tensors.
class Decoder {
 public:
  Decoder(const Dict& flat, Tree& tree) : flat_(flat), tree_(tree), index_(flat.items.size()) {
    for (std::size_t i = 0; i < flat.items.size(); ++i) {
      if (const auto* name = flat.items[i].first->get<std::string>()) index_.insert(*name, i);
    }
  }

  const Value* run(dom::element json) {
    const Value* const root = decode(json, 0);
    const bool all_used = std::ranges::count(used_, true) == std::ssize(used_);
    return all_used ? root : nullptr;
  }

 private:
  const Value* decode(dom::element json, std::size_t depth) {
    if (depth > tree_.limits.depth) fail_limit("the nesting depth", "depth", tree_.limits.depth);
    switch (json.type()) {
      case dom::element_type::NULL_VALUE:
        return tree_.add(None{});
      case dom::element_type::BOOL:
        return tree_.add(json.get_bool().value_unsafe());
      case dom::element_type::INT64:
        return tree_.add(json.get_int64().value_unsafe());
      case dom::element_type::DOUBLE:
        return tree_.add(json.get_double().value_unsafe());
      case dom::element_type::STRING:
        return tree_.add(std::string(json.get_string().value_unsafe()));
      case dom::element_type::ARRAY:
        return container("list", json.get_array().value_unsafe(), depth);
      case dom::element_type::OBJECT:
        return tagged(json.get_object().value_unsafe(), depth);
      default:
        return nullptr;
    }
  }

  const Value* tagged(dom::object json, std::size_t depth) {
    if (json.size() == 0) return tensor(depth == 0 ? kBareTensorName : name_);
    const auto [tag, content] = *json.begin();
    if (dom::array items; content.get(items) == simdjson::SUCCESS)
      return container(tag, items, depth);
    std::string_view text;
    if (content.get(text) != simdjson::SUCCESS) return nullptr;
    if (tag == "dtype") {
      const std::string name = "torch." + std::string(text);
      return is_torch_constant(name) ? tree_.add(Global{name}) : nullptr;
    }
    if (tag == "device") return tree_.add(Value{std::string(text), PythonType::device});
    if (tag == "layout") return tree_.add(Value{std::string(text), PythonType::layout});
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

  const Value* container(std::string_view tag, dom::array json, std::size_t depth) {
    const bool is_dict = tag == "dict" || tag == "ordered" || tag == "counter";
    const std::size_t length = name_.size();
    std::vector<const Value*> items;
    for (const dom::element item : json) {
      // A dict's keys and values take turns.
      if (!is_dict || items.size() % 2 == 1) {
        if (depth > 0) name_ += '.';
        name_ += is_dict ? key_text(*items.back()) : std::to_string(items.size());
      }
      if (items.emplace_back(decode(item, depth + 1)) == nullptr) return nullptr;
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
    return item.first->is<std::string>() && item.second->is<TensorValue>();
  };
  std::string json;
  if (!root.is<Dict>() || root.python_type == PythonType::counter ||
      !std::ranges::all_of(root.get<Dict>()->items, is_flat)) {
    encode(json, root);
  }
  return json;
}

const Value* restore_tree(const Value* flat, Tree& tree) {
  const auto item = std::ranges::find(
      tree.metadata, kTreeKey, [](const auto& pair) { return std::string_view(pair.first); });
  if (item == tree.metadata.end()) return flat;
  const std::string& text = item->second;
  // A level of the tree takes at most two of JSON.
  const std::size_t depth = 2 * std::min<std::uint64_t>(tree.limits.depth, text.size()) + 16;
  dom::parser parser;
  dom::element json;
  if (parser.allocate(text.size(), depth) != simdjson::SUCCESS ||
      parser.parse(text).get(json) != simdjson::SUCCESS) {
    return flat;
  }
  const Value* const root = Decoder(*flat->get<Dict>(), tree).run(json);
  if (root == nullptr) return flat;
  tree.metadata.erase(item);
  return root;
}

}  // namespace statedict::detail
