#ifdef __linux__

#include "os/shared_memory.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

// With the prefix, it still fits a file name.
constexpr std::size_t kLongestName = 200;

struct stat segment_status(const Segment& segment) {
  struct stat status {};
  if (fstat(segment.descriptor(), &status) != 0) fail_errno("cannot examine shared memory");
  return status;
}

std::string path_of(std::string_view name) {
  if (name.empty() || name.size() > kLongestName ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "a name has 1 to {} bytes, and no slash", kLongestName);
  }
  return fmt::format("/dev/shm/statedict-{}-{}", geteuid(), name);
}

Segment open_folder(const std::string& path, Segment::Access access) {
  for (;;) {
    if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      fail_errno("cannot create " + printable(path));
    }
    Segment folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (folder.descriptor() < 0) {
      if (errno == ENOENT) continue;
      fail_errno("cannot open " + printable(path));
    }
    const struct stat status = segment_status(folder);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      fail(ErrorKind::io, "{} is open to other users; delete it, or choose another name",
           printable(path));
    }
    while (flock(folder.descriptor(), access == Segment::Access::read ? LOCK_SH : LOCK_EX) != 0) {
      if (errno != EINTR) fail_errno("cannot lock " + printable(path));
    }
    if (segment_status(folder).st_nlink > 0) return folder;  // Or else it was removed meanwhile.
  }
}

}  // namespace

bool Segment::try_lock(Access access) const {
  struct flock lock {};
  lock.l_type = access == Access::read ? F_RDLCK : F_WRLCK;
  if (fcntl(descriptor(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) fail_errno("cannot lock shared memory");
  return false;
}

bool Segment::unlock() const noexcept {
  struct flock lock {};
  lock.l_type = F_UNLCK;
  return fcntl(descriptor(), F_OFD_SETLK, &lock) == 0;
}

std::uint64_t Segment::size() const {
  return static_cast<std::uint64_t>(segment_status(*this).st_size);
}

bool Segment::reserve(std::uint64_t bytes) const {
  while ((errno = posix_fallocate(descriptor(), 0, static_cast<off_t>(bytes))) != 0) {
    if (errno == ENOSPC || errno == ENOMEM || errno == EFBIG) return false;
    if (errno != EINTR) fail_errno("cannot allocate shared memory");
  }
  return true;
}

void Segment::clear() const {
  if (ftruncate(descriptor(), 0) != 0) fail_errno("cannot free shared memory");
}

std::shared_ptr<std::byte> Segment::map(std::uint64_t bytes, Access access) const {
  if (size() < bytes) {
    fail(ErrorKind::corrupt, "its shared memory was cut short; remove the channel");
  }
  void* const data = mmap(nullptr, bytes, PROT_READ | (access == Access::write ? PROT_WRITE : 0),
                          MAP_SHARED | MAP_POPULATE, descriptor(), 0);
  if (data == MAP_FAILED) fail_errno("cannot map shared memory");
  return {static_cast<std::byte*>(data), [bytes](std::byte* start) { munmap(start, bytes); }};
}

SegmentFolder::SegmentFolder(std::string_view name, Segment::Access access)
    : path_(path_of(name)), folder_(open_folder(path_, access)) {}

void SegmentFolder::unlock() const { flock(folder_.descriptor(), LOCK_UN); }

Segment SegmentFolder::open(const std::string& file) const {
  Segment segment(openat(folder_.descriptor(), file.c_str(),
                         O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (segment.descriptor() < 0) fail_errno("cannot open " + printable(path_ + '/' + file));
  return segment;
}

void SegmentFolder::remove(std::string_view last) const {
  namespace fs = std::filesystem;
  std::error_code error;
  // A publisher that has not heard of the removal yet may create one more file.
  do {
    for (fs::directory_iterator file(path_, error); !error && file != fs::directory_iterator();
         file.increment(error)) {
      if (file->path().filename() != last) unlink(file->path().c_str());
    }
    fs::remove_all(path_, error);
  } while (error == std::errc::directory_not_empty);
  if (error) fail(ErrorKind::io, "cannot delete {}: {}", printable(path_), error.message());
}

void sleep_while(const std::atomic<std::uint64_t>& word, std::uint64_t value,
                 std::chrono::nanoseconds timeout) {
  static_assert(std::endian::native == std::endian::little, "a futex is the low half of the word");
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec span{seconds.count(), (timeout - seconds).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT, static_cast<std::uint32_t>(value), &span, nullptr, 0);
}

void wake_all(const std::atomic<std::uint64_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace statedict::detail

#endif
