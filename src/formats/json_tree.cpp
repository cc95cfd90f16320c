#include "formats/json_tree.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json.hpp"
#include "pickle/literals.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// The parser refuses Python's additions, so they pass through it as text that starts like this.
constexpr std::string_view kLiteralMark("\0literal ", 9);

bool needs_mark(std::string_view word) {
  constexpr std::size_t kLongestSafeInteger = 18;
  const std::string_view digits = word.substr(word.starts_with('-') ? 1 : 0);
  return digits == "NaN" || digits == "Infinity" ||
         (digits.size() > kLongestSafeInteger &&
          digits.find_first_not_of("0123456789") == std::string_view::npos);
}

std::string with_literals_marked(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    std::size_t length = 1;
    if (text[0] == '"') {
      while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
      ++length;
    } else {
      length = std::max<std::size_t>(text.find_first_of("\",:[]{} \t\r\n"), 1);
    }
    const std::string_view token = text.substr(0, length);
    needs_mark(token) ? out.append(R"("\u0000literal )").append(token).append("\"")
                      : out.append(token);
    text.remove_prefix(token.size());
  }
  return out;
}

class JsonDecoder {
 public:
  explicit JsonDecoder(Tree& tree) : tree_(tree), guard_(tree.limits) {}

  const Value* decode(simdjson::dom::element json) {
    using Type = simdjson::dom::element_type;
    guard_.visit();
    switch (json.type()) {
      case Type::BOOL:
        return tree_.add(json.get_bool().value_unsafe());
      case Type::INT64:
        return tree_.add(json.get_int64().value_unsafe());
      case Type::DOUBLE:
        return tree_.add(json.get_double().value_unsafe());
      case Type::STRING:
        return text(json.get_string().value_unsafe());
      case Type::ARRAY:
        return list(json.get_array().value_unsafe());
      case Type::OBJECT:
        return dict(json.get_object().value_unsafe());
      default:
        return tree_.add(None{});
    }
  }

 private:
  const Value* text(std::string_view text) {
    const std::string_view word = text.substr(std::min(kLiteralMark.size(), text.size()));
    if (!text.starts_with(kLiteralMark) || !needs_mark(word)) return tree_.add(std::string(text));
    if (word.ends_with("NaN")) return tree_.add(std::nan(""));
    if (word.ends_with("Infinity")) return tree_.add(word[0] == '-' ? -HUGE_VAL : HUGE_VAL);
    return tree_.add(decimal_integer(word));
  }

  const Value* list(simdjson::dom::array json) {
    Sequence list;
    for (const simdjson::dom::element item : json) list.items.push_back(decode(item));
    return tree_.add(std::move(list));
  }

  const Value* dict(simdjson::dom::object json) {
    Dict dict;
    NameIndex positions(static_cast<std::size_t>(std::distance(json.begin(), json.end())));
    for (const auto [key, item] : json) {
      if (const std::optional<std::size_t> earlier = positions.insert(key, dict.items.size())) {
        dict.items[*earlier].second = decode(item);
      } else {
        dict.items.emplace_back(tree_.add(std::string(key)), decode(item));
      }
    }
    return tree_.add(std::move(dict));
  }

  Tree& tree_;
  WalkGuard guard_;
};

void append_value(std::string& out, const Value& value, std::size_t depth) {
  if (const auto* text = value.get<std::string>()) return append_json_string(out, *text);
  if (!is_container(value)) {
    constexpr std::pair<std::string_view, std::string_view> kWords[] = {
        {"None", "null"}, {"True", "true"},    {"False", "false"},
        {"nan", "NaN"},   {"inf", "Infinity"}, {"-inf", "-Infinity"}};
    const std::string text = repr(value, std::string::npos);
    const auto* const word =
        std::ranges::find(kWords, text, [](const auto& one) { return one.first; });
    out += word != std::end(kWords) ? word->second : text;
    return;
  }
  const std::vector<Child> all = children(value);
  out += value.is<Dict>() ? '{' : '[';
  for (const Child& child : all) {
    out.append(&child == all.data() ? "\n" : ",\n").append(2 * (depth + 1), ' ');
    if (value.is<Dict>()) {
      append_json_string(out, child.segment);
      out += ": ";
    }
    append_value(out, *child.value, depth + 1);
  }
  if (!all.empty()) out.append("\n").append(2 * depth, ' ');
  out += value.is<Dict>() ? '}' : ']';
}

}  // namespace

std::string json_text_of(const Value& value) {
  std::string text;
  append_value(text, value, 0);
  return text + '\n';
}

const Value* parse_json_tree(std::string_view text, Tree& tree) {
  // The parser's own bound on the depth, of 1024, also bounds the recursion here.
  simdjson::dom::parser parser;
  simdjson::dom::element json;
  if (const auto error = parser.parse(with_literals_marked(text)).get(json)) {
    fail(ErrorKind::corrupt, "its JSON is damaged or truncated: {}",
         simdjson::error_message(error));
  }
  return JsonDecoder(tree).decode(json);
}

const Value* read_json_tree(const Source& file, Tree& tree) {
  return parse_json_tree(read_json_text(file, tree.limits), tree);
}

}  // namespace statedict::detail
