#include "os/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/posix/flush.hpp"

namespace statedict::detail {
namespace {

// macOS refuses a read or write of 2 GiB, where Linux does a part of it.
std::size_t at_once(std::size_t bytes) { return std::min(bytes, std::size_t{1} << 30); }

FileStatus status_from(const struct stat& status) {
  using enum FileStatus::Kind;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  return {S_ISREG(status.st_mode)   ? regular
          : S_ISDIR(status.st_mode) ? folder
                                    : other,
          {status.st_dev, status.st_ino},
          static_cast<std::uint64_t>(status.st_size),
          {modified.tv_sec, modified.tv_nsec}};
}

[[noreturn]] void fail_truncated() {
  fail(ErrorKind::io, "the file was truncated after it was opened");
}

}  // namespace

std::optional<FileStatus> status_of(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return status_from(status);
}

bool name_exists(const std::filesystem::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

std::uint64_t descriptor_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 0;
}

File::~File() {
  if (is_open()) close(descriptor_);
}

File File::open_to_read(const std::filesystem::path& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOCTTY;
  int descriptor = ::open(path.c_str(), kFlags | O_NONBLOCK);
  // A file server's write lease refuses an open that will not wait for the lease to be given up.
  while (descriptor < 0 && (errno == EWOULDBLOCK || errno == EINTR)) {
    descriptor = ::open(path.c_str(), kFlags);
  }
  if (descriptor < 0) fail_errno("cannot open it");
  return File(descriptor);
}

File File::create(const std::filesystem::path& path, bool is_private) {
  File file(
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_private ? 0600 : 0666));
  if (!file.is_open()) fail_errno("cannot create it");
  return file;
}

void File::append(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), at_once(bytes.size()));
    if (written < 0 && errno != EINTR) fail_errno("cannot write it");
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void File::sync() const {
  if (flush_to_disk(*this) != 0 && errno != EINVAL && errno != ENOTSUP)
    fail_errno("cannot flush it to the disk");
}

File File::temporary(std::uint64_t size) {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "statedict-XXXXXX";
  if (error) return File();
  File file(mkostemp(name.data(), O_CLOEXEC));
  if (!file.is_open()) return file;
  unlink(name.c_str());
  try {
    file.reserve(size);
  } catch (const Error&) {
    return File();
  }
  return file;
}

FileStatus File::status() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_errno("cannot examine it");
  return status_from(status);
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got =
        pread(descriptor_, out.data(), at_once(out.size()), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_errno("cannot read it");
    if (got == 0) fail_truncated();
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t put =
        pwrite(descriptor_, bytes.data(), at_once(bytes.size()), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put == 0) errno = ENOSPC;
    if (put <= 0) fail_errno("cannot write");
    offset += static_cast<std::uint64_t>(put);
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
}

void File::reserve(std::uint64_t size) const {
  // Past this limit the system would kill the process rather than fail the write.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    fail(ErrorKind::io, "no room for {}: the file is too large for the limit of {} (ulimit -f)",
         size_text(size), size_text(limit.rlim_cur));
  }
#ifdef __linux__
  // Allocating also spares ext4 a flush when the file replaces another.
  if (size > 0 && fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    fail_errno("no room for " + size_text(size));
  }
#elif defined(F_PREALLOCATE)
  fstore_t room{F_ALLOCATEALL, F_PEOFPOSMODE, 0, static_cast<off_t>(size), 0};
  if (size > 0 && fcntl(descriptor_, F_PREALLOCATE, &room) != 0 && errno == ENOSPC) {
    fail_errno("no room for " + size_text(size));
  }
#endif
}

bool File::would_wait([[maybe_unused]] std::uint64_t offset) const {
#ifdef RWF_NOWAIT
  std::byte byte{};
  const iovec out{&byte, 1};
  return preadv2(descriptor_, &out, 1, static_cast<off_t>(offset), RWF_NOWAIT) < 0 &&
         errno == EAGAIN;
#else
  return false;
#endif
}

std::shared_ptr<const std::byte> File::map(std::uint64_t size) const {
  void* const memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(memory), [size](std::byte* start) { munmap(start, size); }};
}

std::shared_ptr<std::byte> File::map_copy(std::uint64_t offset, std::uint64_t size) const {
  const std::uint64_t before = offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  void* const memory = mmap(nullptr, before + size, PROT_READ | PROT_WRITE, MAP_PRIVATE,
                            descriptor_, static_cast<off_t>(offset - before));
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(memory) + before,
          [=](std::byte* /*first*/) { munmap(memory, before + size); }};
}

void read_mapping(const std::byte* from, std::span<std::byte> out) {
#ifdef __linux__
  while (!out.empty()) {
    const iovec local{out.data(), out.size()};
    const iovec mapped{const_cast<std::byte*>(from), out.size()};
    const ssize_t got = process_vm_readv(getpid(), &local, 1, &mapped, 1, 0);
    if (got < 0 && errno == EFAULT) fail_truncated();
    if (got <= 0) break;  // A sandbox may forbid the call.
    from += got;
    out = out.subspan(static_cast<std::size_t>(got));
  }
#endif
  if (!out.empty()) std::memcpy(out.data(), from, out.size());
}

}  // namespace statedict::detail
