// Lists of names and patterns, as options take them.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace statedict {

namespace detail {
/// A string that two pointers cannot construct.
struct OneString {
  template <std::convertible_to<std::string_view> Text>
  OneString(const Text& text) : value(std::string_view(text)) {}
  std::string value;
};
}  // namespace detail

/// A `std::vector<std::string>` for which one pair of braces too many, `{{"a", "b"}}`, still means
/// two strings and not the bytes between two pointers.
struct Strings : std::vector<std::string> {
  Strings() = default;
  /// From a list in braces.
  Strings(std::initializer_list<detail::OneString> strings) {
    for (const detail::OneString& text : strings) push_back(text.value);
  }
  /// From a vector.
  template <std::same_as<std::vector<std::string>> Vector>
  Strings(Vector strings) : std::vector<std::string>(std::move(strings)) {}
};

/// Pairs of an RE2 pattern and its replacement, in which `$1`, `${name}` and `\1` stand for groups.
/// The rules run in order, and each replaces every match in the result of the one before.
using Remap = std::vector<std::pair<std::string, std::string>>;

}  // namespace statedict
