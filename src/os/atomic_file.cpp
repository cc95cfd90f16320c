#include "os/atomic_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;  // Less the umask.

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Short, so that it fits wherever the real name does, and without a checkpoint's extension.
fs::path hidden_name(const fs::path& beside) {
  std::random_device random;
  return folder_of(beside) / fmt::format(".statedict-{:08x}{:08x}.tmp", random(), random());
}

int rename_without_replacing(const fs::path& from, const fs::path& to) {
#ifdef RENAME_NOREPLACE
  const int renamed = renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE);
  if (renamed == 0 || (errno != EINVAL && errno != ENOSYS)) return renamed;
#endif
  if (link(from.c_str(), to.c_str()) == 0) return unlink(from.c_str());
  if (errno == EEXIST || name_exists(to)) fail_exists(to);
  return std::rename(from.c_str(), to.c_str());
}

}  // namespace

AtomicFile::AtomicFile(fs::path path, std::uint64_t size, bool durable)
    : path_(std::move(path)), durable_(durable) {
  struct stat old {};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    fail(ErrorKind::io, "it is {}, and only a regular file can be replaced",
         S_ISDIR(old.st_mode) ? "a folder" : "a device or a pipe");
  }
  if (!replaces && errno == ENAMETOOLONG) fail_errno("cannot create it");
  create();
  try {
    // A file system without owners or permissions refuses these, and the file is still right.
    if (replaces) {
      [[maybe_unused]] const int owned = fchown(descriptor_, old.st_uid, old.st_gid);
      fchmod(descriptor_, old.st_mode & 0777);
    }
    reserve(size);
  } catch (...) {
    discard();
    throw;
  }
}

AtomicFile::~AtomicFile() { discard(); }

void AtomicFile::create() {
#ifdef O_TMPFILE
  // Naming the file later goes through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
    if (descriptor_ >= 0) return;
  }
#endif
  const fs::path name = hidden_name(path_);
  descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  if (descriptor_ < 0)
    fail_errno("cannot create a file in " + printable(folder_of(path_).native()));
  hidden_ = name;
}

void AtomicFile::reserve(std::uint64_t size) const {
  // Past this limit the system would kill the process rather than fail the write.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    fail(ErrorKind::io, "no room for {}: the file is too large for the limit of {} (ulimit -f)",
         size_text(size), size_text(limit.rlim_cur));
  }
#ifdef __linux__
  // It fails early on a full disk, and spares ext4 a flush when the file replaces another.
  if (size > 0 && fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    fail_errno("no room for " + size_text(size));
  }
#endif
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(descriptor_, bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    if (written < 0 && errno == EINTR) continue;
    if (written == 0) errno = ENOSPC;
    if (written <= 0) fail_errno("cannot write");
    done += static_cast<std::size_t>(written);
  }
#ifdef __linux__
  // Lets the disk start on large pieces now. Its errors are reported by fsync.
  constexpr std::size_t kWorthStarting = std::size_t{256} << 10;
  if (durable_ && bytes.size() >= kWorthStarting) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                    SYNC_FILE_RANGE_WRITE);
  }
#endif
}

void AtomicFile::finish() {
  // Never retried: after a failure the system may have dropped the pages, and would then succeed.
  if (durable_ && fsync(descriptor_) != 0) fail_errno("cannot flush to the disk");
}

void AtomicFile::park() {
  if (descriptor_ < 0) return;
  if (hidden_.empty()) {
    const fs::path name = hidden_name(path_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_errno("cannot name the new file");
    }
    hidden_ = name;
  }
  // A network file system may report a failed write only here.
  if (close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_errno("cannot write");
}

void AtomicFile::commit_as(const fs::path& path, bool overwrite) {
  park();
  const int renamed = overwrite ? std::rename(hidden_.c_str(), path.c_str())
                                : rename_without_replacing(hidden_, path);
  if (renamed != 0 && errno == EEXIST) fail_exists(path);
  if (renamed != 0) fail_errno("cannot move the new file into place");
  hidden_.clear();
}

void AtomicFile::discard() noexcept {
  if (descriptor_ >= 0) close(descriptor_);
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

bool name_exists(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

void fail_exists(const fs::path& path) {
  fail(ErrorKind::io, "{} exists already; overwrite = true (--force) replaces it",
       printable(path.filename().native()));
}

bool link_over(const fs::path& from, const fs::path& to) {
  const fs::path name = hidden_name(to);
  if (link(from.c_str(), name.c_str()) != 0) return false;
  if (std::rename(name.c_str(), to.c_str()) == 0) return true;
  unlink(name.c_str());
  return false;
}

void sync_folder_of(const fs::path& path) {
  const int folder = open(folder_of(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;  // A folder that may be written but not read.
  // Some file systems cannot sync a folder, and have nothing more to offer.
  const bool synced = fsync(folder) == 0 || errno == EINVAL || errno == ENOTSUP;
  const int code = errno;
  close(folder);
  errno = code;
  if (!synced) fail_errno("the new file is in place, but its folder cannot be flushed to the disk");
}

}  // namespace statedict::detail
