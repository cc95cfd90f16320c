// Decodes the numbers and strings of a pickle. Bad ones throw `ErrorKind::corrupt`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tree/value.hpp"

namespace statedict::detail {

/// Two's complement bytes, least significant first.
Value binary_integer(std::string_view bytes);
/// Decimal digits, perhaps with a sign and Python 2's "L".
Value decimal_integer(std::string_view text);
double decimal_real(std::string_view text);

/// Python 2's `str`, which held both: text if it is UTF-8, and bytes otherwise.
Value python2_string(std::string_view bytes);
/// The bytes of a quoted Python 2 `str`.
std::string unquote(std::string_view literal);
/// Python's "raw-unicode-escape" to UTF-8.
std::string unescape_unicode(std::string_view text);
void append_utf8(std::string& out, std::uint32_t code);
/// UTF-8 to Latin-1. Nullopt if a character has no place there.
std::optional<std::string> to_latin1(std::string_view text);

}  // namespace statedict::detail
