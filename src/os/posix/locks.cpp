#include "os/locks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

constexpr int kOpenHidden = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;

// The result is not open if the file vanished between two steps.
File open_lock_file(const std::filesystem::path& path, bool& found) {
  // NFS locks only a file that is open for writing, so every user who saves here may write it.
  constexpr mode_t kAnybody = 0666;
  File file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | kOpenHidden, kAnybody));
  found = !file.is_open();
  if (file.is_open()) {
    fchmod(file.descriptor(), kAnybody);
  } else if (errno == EEXIST) {
    file = File(::open(path.c_str(), O_RDWR | kOpenHidden));
    if (!file.is_open() && errno == EACCES)
      file = File(::open(path.c_str(), O_RDONLY | kOpenHidden));
    if (!file.is_open() && errno == ENOENT) return file;
  }
  if (!file.is_open()) fail_errno("cannot create the lock " + printable(path.native()));
  return file;
}

}  // namespace

void lock(const File& file) {
  while (flock(file.descriptor(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

// Closing would not do: a forked child may have a copy of the descriptor.
void unlock(const File& file) noexcept { flock(file.descriptor(), LOCK_UN); }

bool is_named(const File& file, const std::filesystem::path& path) {
  struct stat named {};
  return lstat(path.c_str(), &named) == 0 && file.status().id == FileId(named.st_dev, named.st_ino);
}

File open_if_abandoned(const std::filesystem::path& path) {
  File file(::open(path.c_str(), O_RDONLY | kOpenHidden));
  const bool abandoned = file.is_open() && file.status().kind == FileStatus::Kind::regular &&
                         flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0 && is_named(file, path);
  return abandoned ? std::move(file) : File();
}

LockFile::Attempt LockFile::try_lock() {
  file_ = open_lock_file(path_, keep_);
  if (!file_.is_open()) return Attempt::vanished;
  if (flock(file_.descriptor(), LOCK_EX | LOCK_NB) == 0) return Attempt::locked;
  return errno == EWOULDBLOCK || errno == EINTR ? Attempt::busy : Attempt::no_locks;
}

}  // namespace statedict::detail
