// Spells any name from a file in C++.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace statedict::cli {

/// In lower case, and neither a keyword, nor reserved, nor a well-known macro.
std::string member_identifier(std::string_view name);
/// In camel case, so that it differs from every member and macro.
std::string type_identifier(std::string_view name);
/// Whether a name that the user chose starts with a capital, and is an identifier.
bool is_type_identifier(std::string_view name);
/// An expression in ASCII for a string with these bytes.
std::string string_literal(std::string_view text);

/// The identifiers of one scope.
class Scope {
 public:
  /// `wanted`, with a number after it if it is taken.
  std::string claim(const std::string& wanted);

 private:
  std::unordered_map<std::string, std::size_t> last_numbers_;
};

}  // namespace statedict::cli
