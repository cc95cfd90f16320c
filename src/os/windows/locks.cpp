#include "os/locks.hpp"

#include "base/text.hpp"
#include "os/paths.hpp"
#include "os/windows/system.hpp"

namespace statedict::detail {
namespace {

// A lock on Windows keeps others from reading its range, so it is on a byte past any file's end.
constexpr std::uint64_t kLockedByte = std::uint64_t{1} << 62;

// Returns Windows' error code.
DWORD lock_byte(const File& file, DWORD flags) {
  Overlapped request(file, kLockedByte);
  return request.wait(LockFileEx(handle_of(file), flags, 0, 1, 0, request.get())) ? 0
                                                                                  : GetLastError();
}

}  // namespace

void lock(const File& file) {
  while (lock_byte(file, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY) ==
         ERROR_LOCK_VIOLATION)
    Sleep(1);
}

void unlock(const File& file) noexcept {
  UnlockFile(handle_of(file), 0, static_cast<DWORD>(kLockedByte >> 32), 1, 0);
}

bool is_named(const File& file, const std::filesystem::path& path) {
  const File named = open_shared(path, 0, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
  return named.is_open() && named.status().id == file.status().id;
}

File open_if_abandoned(const std::filesystem::path& path) {
  File file = open_shared(path, GENERIC_READ, OPEN_EXISTING,
                          FILE_FLAG_OVERLAPPED | FILE_FLAG_OPEN_REPARSE_POINT);
  const bool abandoned = file.is_open() && file.status().kind == FileStatus::Kind::regular &&
                         lock_byte(file, LOCKFILE_FAIL_IMMEDIATELY) == 0 && is_named(file, path);
  return abandoned ? std::move(file) : File();
}

LockFile::Attempt LockFile::try_lock() {
  File file = open_shared(path_, GENERIC_READ, OPEN_ALWAYS,
                          FILE_FLAG_OVERLAPPED | FILE_FLAG_OPEN_REPARSE_POINT);
  const DWORD opened = GetLastError();
  if (!file.is_open())
    fail_windows("cannot create the lock " + printable(path_text(path_)), opened);
  keep_ = opened == ERROR_ALREADY_EXISTS;
  file_ = std::move(file);
  const DWORD code = lock_byte(file_, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY);
  return code == 0                      ? Attempt::locked
         : code == ERROR_LOCK_VIOLATION ? Attempt::busy
                                        : Attempt::no_locks;
}

}  // namespace statedict::detail
