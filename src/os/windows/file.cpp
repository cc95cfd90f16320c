#include "os/file.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/windows/system.hpp"

namespace statedict::detail {
namespace {

// Larger requests can fail on a network share.
DWORD at_once(std::size_t bytes) {
  return static_cast<DWORD>(std::min(bytes, std::size_t{16} << 20));
}

std::uint64_t joined(DWORD high, DWORD low) { return std::uint64_t{high} << 32 | low; }

// ReFS needs all 128 bits to tell the files of a volume apart. FAT has only the shorter id.
FileId id_of(const File& file, const BY_HANDLE_FILE_INFORMATION& info) {
  FILE_ID_INFO wide{};
  if (GetFileInformationByHandleEx(handle_of(file), FileIdInfo, &wide, sizeof wide) == 0)
    return {info.dwVolumeSerialNumber, joined(info.nFileIndexHigh, info.nFileIndexLow)};
  const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(wide.FileId);
  return {wide.VolumeSerialNumber ^ high, low};
}

std::optional<FileStatus> status_from(const File& file) {
  using enum FileStatus::Kind;
  if (GetFileType(handle_of(file)) != FILE_TYPE_DISK) return FileStatus{other, {}, 0, {}};
  BY_HANDLE_FILE_INFORMATION info{};
  if (GetFileInformationByHandle(handle_of(file), &info) == 0) return std::nullopt;
  constexpr std::int64_t kTicksPerSecond = 10'000'000;
  const auto ticks = static_cast<std::int64_t>(
      joined(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime));
  return FileStatus{(info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? folder : regular,
                    id_of(file, info),
                    joined(info.nFileSizeHigh, info.nFileSizeLow),
                    {ticks / kTicksPerSecond, ticks % kTicksPerSecond * 100}};
}

}  // namespace

std::optional<FileStatus> status_of(const std::filesystem::path& path) {
  const File file = open_shared(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  return file.is_open() ? status_from(file) : std::nullopt;
}

bool name_exists(const std::filesystem::path& path) {
  return GetFileAttributesW(long_path(path).c_str()) != INVALID_FILE_ATTRIBUTES;
}

std::uint64_t descriptor_limit() { return std::uint64_t{1} << 24; }

File::~File() {
  if (is_open()) CloseHandle(handle_of(*this));
}

File File::open_to_read(const std::filesystem::path& path) {
  File file = open_shared(path, GENERIC_READ, OPEN_EXISTING,
                          FILE_FLAG_OVERLAPPED | FILE_FLAG_BACKUP_SEMANTICS);
  if (!file.is_open()) fail_windows("cannot open it");
  return file;
}

File File::create(const std::filesystem::path& path, bool /*is_private*/) {
  File file = open_shared(path, GENERIC_WRITE, CREATE_NEW);
  if (!file.is_open()) fail_windows("cannot create it");
  return file;
}

File File::temporary(std::uint64_t size) {
  static std::atomic<unsigned> count = 0;
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  while (!error) {
    File file =
        open_shared(folder / fmt::format("statedict-{}-{}", GetCurrentProcessId(), count++),
                    GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                    FILE_FLAG_OVERLAPPED | FILE_FLAG_DELETE_ON_CLOSE | FILE_ATTRIBUTE_TEMPORARY);
    if (!file.is_open() && GetLastError() == ERROR_FILE_EXISTS) continue;
    try {
      if (file.is_open()) file.reserve(size);
    } catch (const Error&) {
      break;
    }
    return file;
  }
  return File();
}

FileStatus File::status() const {
  const std::optional<FileStatus> status = status_from(*this);
  if (!status) fail_windows("cannot examine it");
  return *status;
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    Overlapped request(*this, offset);
    const BOOL began =
        ReadFile(handle_of(*this), out.data(), at_once(out.size()), nullptr, request.get());
    if (!request.wait(began) && GetLastError() != ERROR_HANDLE_EOF) fail_windows("cannot read it");
    if (request.bytes() == 0) fail(ErrorKind::io, "the file was truncated after it was opened");
    offset += request.bytes();
    out = out.subspan(request.bytes());
  }
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    Overlapped request(*this, offset);
    const BOOL began =
        WriteFile(handle_of(*this), bytes.data(), at_once(bytes.size()), nullptr, request.get());
    if (!request.wait(began)) fail_windows("cannot write");
    if (request.bytes() == 0) fail_windows("cannot write", ERROR_DISK_FULL);
    offset += request.bytes();
    bytes = bytes.subspan(request.bytes());
  }
}

void File::append(std::span<const std::byte> bytes) const {
  for (DWORD written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
    if (WriteFile(handle_of(*this), bytes.data(), at_once(bytes.size()), &written, nullptr) == 0)
      fail_windows("cannot write it");
  }
}

void File::sync() const {
  if (FlushFileBuffers(handle_of(*this)) == 0 && GetLastError() != ERROR_INVALID_FUNCTION)
    fail_windows("cannot flush it to the disk");
}

void File::reserve(std::uint64_t size) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  if (size <= status().size ||
      SetFileInformationByHandle(handle_of(*this), FileEndOfFileInfo, &end, sizeof end) != 0)
    return;
  const DWORD code = GetLastError();
  if (code == ERROR_DISK_FULL || code == ERROR_FILE_TOO_LARGE)
    fail_windows("no room for " + size_text(size), code);
}

bool File::would_wait(std::uint64_t /*offset*/) const { return false; }

std::shared_ptr<const std::byte> File::map(std::uint64_t size) const {
  HANDLE section = CreateFileMappingW(handle_of(*this), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (section == nullptr) return nullptr;
  void* const memory = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size);
  CloseHandle(section);
  if (memory == nullptr) return nullptr;
  return {static_cast<std::byte*>(memory), [](std::byte* start) { UnmapViewOfFile(start); }};
}

std::shared_ptr<std::byte> File::map_copy(std::uint64_t offset, std::uint64_t size) const {
  constexpr std::uint64_t kGranularity = 64 << 10;
  const std::uint64_t start = offset - offset % kGranularity;
  HANDLE section = CreateFileMappingW(handle_of(*this), nullptr, PAGE_WRITECOPY, 0, 0, nullptr);
  if (section == nullptr) return nullptr;
  void* const memory = MapViewOfFile(section, FILE_MAP_COPY, static_cast<DWORD>(start >> 32),
                                     static_cast<DWORD>(start), offset - start + size);
  CloseHandle(section);
  if (memory == nullptr) return nullptr;
  return {static_cast<std::byte*>(memory) + (offset - start),
          [memory](std::byte* /*first*/) { UnmapViewOfFile(memory); }};
}

// Windows lets nobody truncate a file that is mapped.
void read_mapping(const std::byte* from, std::span<std::byte> out) {
  if (!out.empty()) std::memcpy(out.data(), from, out.size());
}

}  // namespace statedict::detail
