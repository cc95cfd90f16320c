// Writes JSON that is valid whatever a file held. The members of the outer two levels get a line
// each, so that a long list can be read with grep.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace statedict::cli {

class Json {
 public:
  Json& begin_object() { return begin('{', '}'); }
  Json& begin_array() { return begin('[', ']'); }
  /// Closes the innermost object or array.
  Json& end();

  Json& key(std::string_view name);
  Json& text(std::string_view value);
  Json& boolean(bool value) { return literal(value ? "true" : "false"); }
  Json& null() { return literal("null"); }
  Json& integer(std::integral auto value) { return literal(std::to_string(value)); }
  /// JSON has no infinity or NaN, so those become the strings "inf", "-inf" and "nan".
  Json& real(double value);
  /// `token` is valid JSON already.
  Json& literal(std::string_view token);

  /// The text so far. It ends with a newline once the outermost value is closed.
  [[nodiscard]] const std::string& str() const { return out_; }

 private:
  Json& begin(char opener, char closer);
  void separate();
  void new_line();

  std::string out_;
  std::string closers_;
  bool first_ = true;
  bool after_key_ = false;
};

}  // namespace statedict::cli
