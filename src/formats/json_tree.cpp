#include "formats/json_tree.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json_writer.hpp"
#include "io/sources.hpp"
#include "pickle/literals.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

// RapidJSON adds to the null pointer of its empty stack, at which Clang's sanitizer would stop.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

namespace statedict::detail {
namespace {

// RapidJSON's decoder of any UTF, which also knows where in the text it is.
class JsonInput : public rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> {
 public:
  using AutoUTFInputStream::AutoUTFInputStream;

  Ch Take() {
    line += Peek() == '\n' ? 1 : 0;
    column = Peek() == '\n' ? 1 : column + 1;
    return AutoUTFInputStream::Take();
  }

  std::uint64_t line = 1;
  std::uint64_t column = 1;
};

// Makes values of the parser's events.
class JsonHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonHandler> {
 public:
  JsonHandler(Tree& tree, bool distinct_keys, const TextList* apart)
      : tree_(tree), guard_(tree.limits), distinct_keys_(distinct_keys), apart_(apart) {}

  bool Null() { return push(None{}); }
  bool Bool(bool value) { return push(value); }
  bool String(const char* text, std::size_t length, bool /*copy*/) {
    if (depth_apart_ == 0) return push(std::string_view(text, length));
    if (depth_apart_ == 1 || is_first_text_)
      apart_->texts.emplace_back();
    else
      apart_->texts.back() += ' ';
    is_first_text_ = false;
    apart_->texts.back().append(text, length);
    guard_.visit();
    return true;
  }
  bool Key(const char* text, std::size_t length, bool /*copy*/) {
    if (apart_ != nullptr && apart_->key == std::string_view(text, length))
      key_apart_ = values_.size() + 1;
    return push(std::string_view(text, length));
  }
  bool RawNumber(const char* text, std::size_t length, bool /*copy*/) {
    const std::string_view word(text, length);
    if (word == "NaN") return push(std::nan(""));
    if (word == "Infinity" || word == "-Infinity")
      return push(word[0] == '-' ? -HUGE_VAL : HUGE_VAL);
    if (word.find_first_of("NI") != std::string_view::npos) return false;
    if (word.find_first_of(".eE") != std::string_view::npos) return push(decimal_real(word));
    return push(decimal_integer(word));
  }

  bool StartArray() {
    if (depth_apart_ > 0 || key_apart_ == values_.size()) ++depth_apart_;
    is_first_text_ = true;
    return depth_apart_ > 1 ? depth_apart_ == 2 : enter();
  }
  bool EndArray(std::size_t count) {
    if (depth_apart_ > 0) return --depth_apart_ > 0 || leave(0, Sequence{});
    Sequence list{.items = {values_.end() - static_cast<std::ptrdiff_t>(count), values_.end()}};
    return leave(count, std::move(list));
  }

  bool StartObject() { return depth_apart_ == 0 && enter(); }
  bool EndObject(std::size_t count) {
    Dict dict;
    NameIndex positions(count);
    for (std::size_t at = values_.size() - 2 * count; at < values_.size(); at += 2) {
      const std::string_view key = *values_[at]->get<detail::String>();
      if (const std::optional<std::size_t> earlier = positions.insert(key, dict.items.size())) {
        if (distinct_keys_) fail(ErrorKind::corrupt, "its JSON names {} twice", printable(key));
        dict.items[*earlier].second = values_[at + 1];
      } else {
        dict.items.emplace_back(values_[at], values_[at + 1]);
      }
    }
    return leave(2 * count, std::move(dict));
  }

  [[nodiscard]] const Value* root() const { return values_.front(); }

 private:
  template <class T>
  bool push(T data) {
    guard_.visit();
    if (key_apart_ != values_.size() + 1) key_apart_.reset();
    values_.push_back(tree_.add(std::move(data)));
    return depth_apart_ == 0;
  }

  bool enter() {
    if (++depth_ > tree_.limits.depth) fail_limit("the nesting depth", "depth", tree_.limits.depth);
    return true;
  }

  template <class T>
  bool leave(std::size_t members, T container) {
    --depth_;
    values_.resize(values_.size() - members);
    return push(std::move(container));
  }

  Tree& tree_;
  WalkGuard guard_;
  bool distinct_keys_;
  const TextList* apart_;
  std::optional<std::size_t> key_apart_;  // The size of `values_` while its key is the last.
  int depth_apart_ = 0;
  bool is_first_text_ = false;
  std::uint64_t depth_ = 0;
  std::vector<const Value*> values_;  // The members of the containers that are still open.
};

const Value* parse_json(std::string_view text, Tree& tree, bool distinct_keys,
                        const TextList* apart = nullptr) {
  using namespace rapidjson;
  constexpr unsigned kFlags = kParseIterativeFlag | kParseValidateEncodingFlag |
                              kParseNanAndInfFlag | kParseNumbersAsStringsFlag;
  MemoryStream bytes(text.data(), text.size());
  JsonInput input(bytes);
  JsonHandler handler(tree, distinct_keys, apart);
  ParseErrorCode code =
      GenericReader<AutoUTF<unsigned>, UTF8<>>().Parse<kFlags>(input, handler).Code();
  if (code == kParseErrorTermination) code = kParseErrorValueInvalid;
  // The parser takes a NUL for the end.
  if (code == kParseErrorNone && bytes.Tell() < text.size())
    code = kParseErrorDocumentRootNotSingular;
  if (code == kParseErrorNone) return handler.root();
  fail(ErrorKind::corrupt, "its JSON is damaged or truncated at line {}, column {}: {}", input.line,
       input.column, GetParseError_En(code));
}

std::string json_bytes(const Source& file, const Limits& limits) {
  if (file.size() > limits.header_bytes) {
    fail_limit(fmt::format("JSON of {} bytes", file.size()), "header_bytes", limits.header_bytes);
  }
  return read_string(file, 0, file.size());
}

void write_json_value(JsonWriter& json, const Value& value) {
  if (const auto* text = value.get<String>()) {
    json.text(*text);
  } else if (is_container(value)) {
    value.is<Dict>() ? json.begin_object() : json.begin_array();
    for (const Child& child : children(value)) {
      write_json_value(value.is<Dict>() ? json.key(child.segment) : json, *child.value);
    }
    json.end();
  } else {
    constexpr std::pair<std::string_view, std::string_view> kWords[] = {
        {"None", "null"}, {"True", "true"},    {"False", "false"},
        {"nan", "NaN"},   {"inf", "Infinity"}, {"-inf", "-Infinity"}};
    const std::string own = repr(value, std::string::npos);
    const auto* const word =
        std::ranges::find(kWords, own, [](const auto& one) { return one.first; });
    json.literal(word != std::end(kWords) ? word->second : own);
  }
}

}  // namespace

const Value* parse_json_tree(std::string_view text, Tree& tree) {
  return parse_json(text, tree, false);
}

const Value* read_json_tree(const Source& file, Tree& tree, const TextList* apart) {
  return parse_json(json_bytes(file, tree.limits), tree, false, apart);
}

const Value* read_json_with_distinct_keys(const Source& file, Tree& tree) {
  return parse_json(json_bytes(file, tree.limits), tree, true);
}

char json_opener(const Source& file) {
  const std::string head = read_string(file, 0, std::min<std::uint64_t>(file.size(), 1024));
  rapidjson::MemoryStream bytes(head.data(), head.size());
  JsonInput input(bytes);
  rapidjson::SkipWhitespace(input);
  const unsigned opener = input.Peek();
  // A safetensors file may start with a brace too, but a zero in its length soon follows.
  while (input.Peek() != 0) input.Take();
  const bool is_text = bytes.Tell() == head.size();
  return is_text && (opener == '{' || opener == '[') ? static_cast<char>(opener) : '\0';
}

std::string json_text_of(const Value& value) {
  JsonWriter json(JsonWriter::Style::indented);
  write_json_value(json, value);
  return is_container(value) ? json.str() : json.str() + '\n';
}

std::string compact_json_of(const Value& value) {
  JsonWriter json(JsonWriter::Style::compact);
  write_json_value(json, value);
  return json.str();
}

}  // namespace statedict::detail
