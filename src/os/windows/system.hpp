// Windows' own header, and what the files of this folder share.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "os/file.hpp"

namespace statedict::detail {

/// The absolute form that Windows takes at any length.
std::wstring long_path(const std::filesystem::path& path);

std::string utf8_of(std::wstring_view text);

inline HANDLE handle_of(const File& file) {
  return reinterpret_cast<HANDLE>(file.descriptor());  // NOLINT(performance-no-int-to-ptr)
}

/// `CreateFileW`. Others may read, write, rename and remove the file meanwhile, as on POSIX.
File open_shared(const std::filesystem::path& path, DWORD access, DWORD disposition,
                 DWORD flags = 0, SECURITY_ATTRIBUTES* security = nullptr);

/// One request on a file that is open with `FILE_FLAG_OVERLAPPED`. Without that flag, Windows would
/// let only one thread at a time use the file.
class Overlapped {
 public:
  Overlapped(const File& file, std::uint64_t offset);
  Overlapped(const Overlapped&) = delete;
  Overlapped& operator=(const Overlapped&) = delete;
  ~Overlapped();

  OVERLAPPED* get() { return &request_; }
  /// Takes the result of the call that began the request, and waits for its end.
  bool wait(BOOL began);
  [[nodiscard]] DWORD bytes() const { return bytes_; }

 private:
  HANDLE file_;
  OVERLAPPED request_{};
  DWORD bytes_ = 0;
};

std::error_code error_of(DWORD code);

/// Throws `ErrorKind::io` with `action` and the text for `code`.
[[noreturn]] void fail_windows(std::string_view action, DWORD code = GetLastError());

}  // namespace statedict::detail
