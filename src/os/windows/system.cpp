#include "os/windows/system.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/paths.hpp"

namespace statedict::detail {

std::filesystem::path path_from(std::string_view text) {
  if (!is_utf8(text)) fail(ErrorKind::io, "the name {} is not UTF-8", printable(text));
  return std::u8string(text.begin(), text.end());
}

std::wstring long_path(const std::filesystem::path& path) {
  constexpr std::wstring_view kVerbatim = LR"(\\?\)";
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  if (full.empty()) return path.native();
  const DWORD length =
      GetFullPathNameW(path.c_str(), static_cast<DWORD>(full.size()), full.data(), nullptr);
  if (length >= full.size()) return long_path(path);  // The working directory has just changed.
  full.resize(length);
  if (full.starts_with(kVerbatim) || full.starts_with(LR"(\\.\)")) return full;
  return std::wstring(kVerbatim) + (full.starts_with(LR"(\\)") ? L"UNC" + full.substr(1) : full);
}

std::string utf8_of(std::wstring_view text) {
  const auto convert = [&](std::string& out) {
    return WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), out.data(),
                               static_cast<int>(out.size()), nullptr, nullptr);
  };
  std::string utf8;
  utf8.resize(convert(utf8));  // Without room, it only counts.
  convert(utf8);
  return utf8;
}

File open_shared(const std::filesystem::path& path, DWORD access, DWORD disposition, DWORD flags,
                 SECURITY_ATTRIBUTES* security) {
  const std::wstring name = long_path(path);
  return File(reinterpret_cast<File::Descriptor>(
      CreateFileW(name.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                  security, disposition, flags, nullptr)));
}

Overlapped::Overlapped(const File& file, std::uint64_t offset) : file_(handle_of(file)) {
  request_.Offset = static_cast<DWORD>(offset);
  request_.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request_.hEvent = CreateEventW(nullptr, TRUE, FALSE, nullptr);
  if (request_.hEvent == nullptr) fail_windows("cannot create an event");
}

Overlapped::~Overlapped() { CloseHandle(request_.hEvent); }

bool Overlapped::wait(BOOL began) {
  return (began != 0 || GetLastError() == ERROR_IO_PENDING) &&
         GetOverlappedResult(file_, &request_, &bytes_, TRUE) != 0;
}

// The usual errors get POSIX's wording, so that a message is the same on every system.
std::error_code error_of(DWORD code) {
  const std::error_code own(static_cast<int>(code), std::system_category());
  const std::error_condition usual = own.default_error_condition();
  const bool is_usual = usual == std::errc::no_such_file_or_directory ||
                        usual == std::errc::permission_denied ||
                        usual == std::errc::no_space_on_device;
  return is_usual ? std::error_code(usual.value(), std::generic_category()) : own;
}

void fail_windows(std::string_view action, DWORD code) {
  const std::string text = fmt::format("{}: {}", action, printable(error_of(code).message()));
  const bool is_absent = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND;
  throw is_absent ? Error::no_such_file(text) : Error(ErrorKind::io, text);
}

}  // namespace statedict::detail
