#include "pickle/literals.hpp"

#include <charconv>
#include <cstring>

#include "base/text.hpp"
#include "os/process.hpp"
#include "pickle/input.hpp"

namespace statedict::detail {
namespace {

// Python's own bound, since the conversion is quadratic.
constexpr std::size_t kMostDigits = 4300;

[[noreturn]] void fail_literal(std::string_view kind, std::string_view text) {
  fail_pickle("'" + printable(text, 40) + "' is no " + std::string(kind));
}

// Takes `least` to `most` digits from the front of `text`.
std::uint32_t take_code(std::string_view& text, std::size_t least, std::size_t most, int base) {
  const std::string_view digits = text.substr(0, most);
  std::uint32_t code = 0;
  const char* const end =
      std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
  const auto length = static_cast<std::size_t>(end - digits.data());
  if (length < least || code > 0x10ffff) fail_literal("character code", digits);
  text.remove_prefix(length);
  return code;
}

char take_char(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

}  // namespace

void append_utf8(std::string& out, std::uint32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const int trailing = 1 + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  out += static_cast<char>((0xff80U >> trailing) | (code >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

Value binary_integer(std::string_view bytes) {
  if (bytes.empty()) return {std::int64_t{0}};
  const auto is_negative = [](char byte) { return (byte & 0x80) != 0; };
  const bool negative = is_negative(bytes.back());
  while (bytes.size() > 1 && bytes.back() == (negative ? '\xff' : '\0') &&
         is_negative(bytes[bytes.size() - 2]) == negative) {
    bytes.remove_suffix(1);
  }
  if (bytes.size() > sizeof(std::int64_t)) return {BigInteger{std::string(bytes)}};
  std::int64_t number = negative ? -1 : 0;
  std::memcpy(&number, bytes.data(), bytes.size());
  return {number};
}

Value decimal_integer(std::string_view text) {
  std::string_view digits = text;
  if (digits.ends_with('L')) digits.remove_suffix(1);
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (digits.empty() || digits.size() > kMostDigits ||
      digits.find_first_not_of("0123456789") != std::string_view::npos) {
    fail_literal("integer", text);
  }
  // Two digits fit a byte, and the arithmetic wraps around into two's complement.
  std::string bytes(digits.size() / 2 + 2, '\0');
  for (const char digit : digits) {
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += static_cast<unsigned char>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return binary_integer(bytes);
}

double decimal_real(std::string_view text) {
  const std::optional<double> number = parse_real(text);
  if (!number) fail_literal("float", text);
  return *number;
}

Value python2_string(std::string_view bytes) {
  if (is_utf8(bytes)) return {String(std::string(bytes))};
  return {Bytes{std::string(bytes)}};
}

std::string unquote(std::string_view literal) {
  if (literal.size() < 2 || literal.front() != literal.back() ||
      (literal.front() != '\'' && literal.front() != '"')) {
    fail_literal("quoted string", literal);
  }
  constexpr std::string_view kEscapes = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  std::string out;
  for (std::string_view rest = literal.substr(1, literal.size() - 2); !rest.empty();) {
    char next = take_char(rest);
    if (next == '\\' && !rest.empty()) {
      if (rest.front() == 'x') {
        rest.remove_prefix(1);
        next = static_cast<char>(take_code(rest, 2, 2, 16));
      } else if (rest.front() >= '0' && rest.front() <= '7') {
        next = static_cast<char>(take_code(rest, 1, 3, 8));
      } else if (kEscapes.find(rest.front()) != std::string_view::npos) {
        next = kMeanings[kEscapes.find(take_char(rest))];
      }
    }
    out += next;
  }
  return out;
}

std::string unescape_unicode(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    std::uint32_t code = static_cast<unsigned char>(take_char(text));
    if (code == '\\' && (text.starts_with('u') || text.starts_with('U'))) {
      const std::size_t digits = take_char(text) == 'u' ? 4 : 8;
      code = take_code(text, digits, digits, 16);
    }
    append_utf8(out, code);
  }
  return out;
}

std::optional<std::string> to_latin1(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    auto code = static_cast<unsigned char>(take_char(text));
    if (code >= 0x80) {
      if ((code & 0xfe) != 0xc2 || text.empty()) return std::nullopt;
      code = static_cast<unsigned char>(code << 6 | (take_char(text) & 0x3f));
    }
    out += static_cast<char>(code);
  }
  return out;
}

}  // namespace statedict::detail
