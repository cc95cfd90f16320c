#include "os/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <cerrno>
#include <cstdio>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/locks.hpp"
#include "os/posix/flush.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

int rename_without_replacing(const fs::path& from, const fs::path& to) {
#ifdef RENAME_NOREPLACE
  const int renamed = renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE);
  if (renamed == 0 || (errno != EINVAL && errno != ENOSYS)) return renamed;
#elif defined(__APPLE__)
  const int renamed = renamex_np(from.c_str(), to.c_str(), RENAME_EXCL);
  if (renamed == 0 || errno != ENOTSUP) return renamed;
#endif
  if (link(from.c_str(), to.c_str()) == 0) return unlink(from.c_str());
  if (errno == EEXIST || name_exists(to)) fail_exists(to);
  return std::rename(from.c_str(), to.c_str());
}

[[noreturn]] void fail_with_advice(std::string_view action, std::string_view advice) {
  fail(ErrorKind::io, "{}: {}; {}", action, std::generic_category().message(errno), advice);
}

[[noreturn]] void fail_to_create(const fs::path& folder) {
  const int code = errno;
  const std::string action = "cannot create a file in " + printable(folder.native());
  errno = code;
  if (code == ENOENT) fail_with_advice(action, "create the folder first");
  if (code != EACCES && code != EROFS && code != EPERM) fail_errno(action);
  fail_with_advice(action,
                   "a save writes a new file and renames it, so it must be able to write to the "
                   "folder; save to another folder, and copy the result");
}

[[noreturn]] void fail_to_rename() {
  constexpr std::string_view kAction = "cannot move the new file into place";
  if (errno == EBUSY || errno == EXDEV) {
    fail_with_advice(kAction,
                     "the old file is a mount point, as a file that is bound into a container is, "
                     "and a rename cannot replace one; mount its folder instead, or save under "
                     "another name and copy the result over it");
  }
  if (errno == EPERM || errno == EACCES) {
    fail_with_advice(kAction,
                     "the old file is immutable, or belongs to another user in a shared folder "
                     "such as /tmp; save under another name");
  }
  if (errno == ENOSYS || errno == ENOTSUP) {
    fail_with_advice(kAction,
                     "this file system cannot rename; save elsewhere, and copy the result");
  }
  fail_errno(kAction);
}

bool lists_descriptors(const fs::path& folder) {
#ifdef __linux__
  struct statfs system {};
  return statfs(folder.c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
#else
  std::error_code ignored;
  return fs::equivalent(folder, "/dev/fd", ignored);
#endif
}

// /dev/stdout and /dev/fd/3 lead to links in /proc, which may in turn lead to a regular file.
bool leads_to_descriptor(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link && links == 0) return false;
    if (lists_descriptors(folder)) return true;
    if (no_link) return false;
    path = folder / target;
  }
  return false;
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& folder, HiddenNames names, bool is_private, bool durable)
    : names_(std::move(names)), durable_(durable) {
  const mode_t mode = is_private ? 0600 : 0666;  // Less the umask.
#ifdef O_TMPFILE
  // Naming the file later goes through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    file_ = File(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if (file_.is_open()) return;
  }
#endif
  for (unsigned attempt = 0; hidden_.empty(); ++attempt) {
    const fs::path name = names_(attempt);
    const int descriptor = ::open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor < 0 && errno == EEXIST) continue;
    if (descriptor < 0) fail_to_create(folder);
    file_ = File(descriptor);
    lock(file_);
    // Until it was locked, another save could take it for abandoned.
    if (is_named(file_, name)) hidden_ = name;
  }
}

void AtomicFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  file_.write(offset, bytes);
#ifdef __linux__
  // Lets the disk start on large pieces now. Its errors are reported by fsync.
  constexpr std::size_t kWorthStarting = std::size_t{256} << 10;
  if (durable_ && bytes.size() >= kWorthStarting) {
    sync_file_range(file_.descriptor(), static_cast<off_t>(offset),
                    static_cast<off_t>(bytes.size()), SYNC_FILE_RANGE_WRITE);
  }
#endif
}

void AtomicFile::finish() const {
  // Never retried: after a failure the system may have dropped the pages, and would then succeed.
  if (durable_ && flush_to_disk(file_) != 0) fail_errno("cannot flush to the disk");
  // A network file system may report a failed write only on a close. Closing a copy keeps the lock.
  const int copy = fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0 || (close(copy) != 0 && errno != EINTR)) fail_errno("cannot write");
}

const fs::path& AtomicFile::give_name() {
  if (!hidden_.empty()) return hidden_;
  lock(file_);
  const std::string self = fmt::format("/proc/self/fd/{}", file_.descriptor());
  for (unsigned attempt = 0;; ++attempt) {
    const fs::path name = names_(attempt);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
      return hidden_ = name;
    }
    if (errno != EEXIST) fail_errno("cannot name the new file");
  }
}

void AtomicFile::commit(const fs::path& path, bool overwrite) {
  give_name();
  const int renamed = overwrite ? std::rename(hidden_.c_str(), path.c_str())
                                : rename_without_replacing(hidden_, path);
  if (renamed != 0 && errno == EEXIST) fail_exists(path);
  if (renamed != 0) fail_to_rename();
  hidden_.clear();
  unlock(file_);
  file_ = File();
}

void expect_replaceable(const fs::path& path, bool may_be_folder) {
  const std::optional<FileStatus> old = status_of(path);
  if (!old && errno == ENAMETOOLONG) fail_errno("cannot create it");
  const bool is_folder = old && old->kind == FileStatus::Kind::folder;
  const char* const found = is_folder ? (may_be_folder ? nullptr : "a folder")
                            : old && old->kind == FileStatus::Kind::other ? "a device or a pipe"
                            : leads_to_descriptor(path) ? "a link to an open descriptor"
                                                        : nullptr;
  if (found != nullptr) fail_irreplaceable(path, found);
}

bool link_over(const fs::path& from, const fs::path& to, const fs::path& hidden) {
  if (link(from.c_str(), hidden.c_str()) != 0) return false;
  if (std::rename(hidden.c_str(), to.c_str()) == 0) return true;
  remove_file(hidden);
  return false;
}

void remove_file(const fs::path& path) noexcept { unlink(path.c_str()); }

void sync_folder(const fs::path& folder) {
  const File opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened.is_open()) return;  // A folder that may be written but not read.
  // Some file systems cannot sync a folder, and have nothing more to offer.
  if (flush_to_disk(opened) != 0 && errno != EINVAL && errno != ENOTSUP) {
    fail_errno("the new file is in place, but its folder cannot be flushed to the disk");
  }
}

}  // namespace statedict::detail
