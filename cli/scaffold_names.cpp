#include "scaffold_names.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace statedict::cli {
namespace {

constexpr std::size_t kLongest = 60;

// Keywords, then the lower-case macros of compilers and the C library.
constexpr std::string_view kTaken =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue contract_assert decltype default delete do double dynamic_cast else enum"
    " explicit export extern false float for friend goto if inline int long mutable namespace new"
    " noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires return short signed sizeof static static_assert static_cast struct"
    " switch template this thread_local throw true try typedef typeid typename typeof union"
    " unsigned using virtual void volatile wchar_t while xor xor_eq"
    " complex errno i386 linux math_errhandling sched_priority st_atime st_ctime st_mtime stderr"
    " stdin stdout unix ";

bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_alphanumeric(char letter) {
  return is_lower(letter) || is_upper(letter) || is_digit(letter);
}

// The words of a name, in lower case and with one underscore between them. It starts with a letter.
std::string snake_case(std::string_view name) {
  std::string text;
  bool parted = false;
  for (std::size_t i = 0; i < name.size() && text.size() < kLongest; ++i) {
    const char letter = name[i];
    if (!is_alphanumeric(letter)) {
      parted = true;
      continue;
    }
    if (!text.empty() && (parted || (is_upper(letter) && is_lower(name[i - 1])))) text += '_';
    text += is_upper(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
    parted = false;
  }
  return text.empty() || is_digit(text[0]) ? "item" + text : text;
}

}  // namespace

std::string member_identifier(std::string_view name) {
  const std::string text = snake_case(name);
  const bool taken =
      kTaken.find(' ' + text + ' ') != std::string_view::npos || text.starts_with("statedict_");
  return taken ? text + '_' : text;
}

std::string type_identifier(std::string_view name) {
  std::string text;
  bool starts_word = true;
  for (const char letter : snake_case(name)) {
    if (letter != '_') {
      text += starts_word && is_lower(letter) ? static_cast<char>(letter - 'a' + 'A') : letter;
    }
    starts_word = letter == '_';
  }
  return text.size() > 1 && is_lower(text[1]) ? text : "Part" + text;
}

bool is_type_identifier(std::string_view name) {
  return !name.empty() && is_upper(name[0]) && std::ranges::all_of(name, [](char letter) {
    return is_alphanumeric(letter) || letter == '_';
  });
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    if (letter < ' ' || letter > '~') {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
      continue;
    }
    // Two question marks may start a trigraph.
    if (letter == '"' || letter == '\\' || (letter == '?' && literal.back() == '?'))
      literal += '\\';
    literal += letter;
  }
  literal += '"';
  const bool has_nul = text.find('\0') != std::string_view::npos;
  return has_nul ? fmt::format("std::string({}, {})", literal, text.size()) : literal;
}

std::string Scope::claim(const std::string& wanted) {
  std::size_t& number = last_numbers_.try_emplace(wanted, 0).first->second;
  if (++number == 1) return wanted;
  const char* const joint = is_digit(wanted.back()) ? "_" : "";
  for (;; ++number) {
    std::string numbered = fmt::format("{}{}{}", wanted, joint, number);
    if (last_numbers_.try_emplace(numbered, 1).second) return numbered;
  }
}

}  // namespace statedict::cli
