// Paths as UTF-8 text, which is what stores, indexes and messages hold on every system.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>

namespace statedict::detail {

#ifdef _WIN32

/// Its separators are slashes.
inline std::string path_text(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  std::string text(utf8.begin(), utf8.end());
  std::ranges::replace(text, '\\', '/');
  return text;
}

/// Throws `ErrorKind::io` for text that is not UTF-8.
std::filesystem::path path_from(std::string_view text);

/// What leads out of a folder, beside a slash: another separator, or a drive or stream.
inline constexpr std::string_view kOtherPathSyntax = "\\:";

#else

inline std::string path_text(const std::filesystem::path& path) { return path.native(); }
inline std::filesystem::path path_from(std::string_view text) { return text; }
inline constexpr std::string_view kOtherPathSyntax;

#endif

}  // namespace statedict::detail
