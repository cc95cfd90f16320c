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

std::optional<std::string> statedict::detail::output_of_command(const std::string& command) {
  constexpr std::size_t kMostBytes = 1 << 20;
#ifdef _WIN32
  // The shell takes the outer quotes off.
  std::FILE* const pipe = _popen(('"' + command + '"').c_str(), "rb");
  const auto close = _pclose;
#else
  std::FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c): the user's own.
  const auto close = pclose;
#endif
  if (pipe == nullptr) return std::nullopt;
  std::string output(kMostBytes, '\0');
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  return close(pipe) == 0 ? std::optional(output) : std::nullopt;
}
