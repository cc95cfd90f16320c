// The one writer of JSON. Its text is valid whatever bytes the names and strings held.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace statedict::detail {

class JsonWriter {
 public:
  enum class Style : std::uint8_t {
    listing,   ///< The members of the outer two levels get a line each, which suits grep.
    indented,  ///< As Python's `json.dumps` with an indent of 2.
    compact,   ///< No white space, and no newline at the end.
  };

  JsonWriter() = default;
  explicit JsonWriter(Style style) : style_(style) {}

  JsonWriter& begin_object() { return begin('{', '}'); }
  JsonWriter& begin_array() { return begin('[', ']'); }
  /// Closes the innermost object or array.
  JsonWriter& end();

  JsonWriter& key(std::string_view name);
  JsonWriter& text(std::string_view value);
  JsonWriter& boolean(bool value) { return literal(value ? "true" : "false"); }
  JsonWriter& null() { return literal("null"); }
  JsonWriter& integer(std::integral auto value) { return literal(std::to_string(value)); }
  /// JSON has no infinity or NaN, so those become the strings "inf", "-inf" and "nan".
  JsonWriter& real(double value);
  /// `token` is valid JSON already.
  JsonWriter& literal(std::string_view token);

  /// The text so far. A newline follows the outermost object or array, unless it is compact.
  [[nodiscard]] const std::string& str() const { return out_; }

 private:
  JsonWriter& begin(char opener, char closer);
  /// Whether the members of the innermost object or array get a line each.
  [[nodiscard]] bool has_lines() const;
  void separate();
  void new_line(std::size_t depth);

  Style style_ = Style::listing;
  std::string out_;
  std::string closers_;
  bool first_ = true;
  bool after_key_ = false;
};

}  // namespace statedict::detail
