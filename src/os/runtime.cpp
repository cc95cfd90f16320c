// The parts of process.hpp that differ by standard library, and not by system.
#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

#include <charconv>
#include <cstdlib>
#include <memory>

#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "os/process.hpp"

namespace statedict::detail {

std::string demangle(const char* name) {
#if __has_include(<cxxabi.h>)
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  if (text) return text.get();
#endif
  return name;
}

std::optional<double> parse_real(std::string_view text) {
#ifdef __APPLE__
  // `from_chars` takes doubles only from macOS 26 on. A null locale is the C locale.
  const std::string ended(text);
  char* end = nullptr;
  const double number = strtod_l(ended.c_str(), &end, nullptr);
  if (text.empty() || end != ended.data() + ended.size()) return std::nullopt;
#else
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
#endif
  return number;
}

}  // namespace statedict::detail
