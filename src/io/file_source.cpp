#include "io/file_source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {
namespace {

// Up to this size, the system call costs more than copying the bytes a second time.
constexpr std::size_t kSmallRead = 4096;
constexpr std::size_t kLongestReadAhead = std::size_t{64} << 10;

std::atomic<std::uint64_t> held_descriptors{0};
std::atomic<std::uint64_t> last_file_id{0};

class InputFile {
 public:
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  explicit InputFile(const std::filesystem::path& path)
      : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
    if (descriptor_ < 0) fail_errno("cannot open it");
  }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() { ::close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }

  [[nodiscard]] struct stat status() const {
    struct stat status {};
    if (::fstat(descriptor_, &status) != 0) fail_errno("cannot examine it");
    return status;
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const {
    while (!out.empty()) {
      const ssize_t got = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_errno("cannot read it");
      if (got == 0) fail(ErrorKind::io, "the file was truncated after it was opened");
      offset += static_cast<std::uint64_t>(got);
      out = out.subspan(static_cast<std::size_t>(got));
    }
  }

  // False where the system cannot tell.
  [[nodiscard]] bool would_wait([[maybe_unused]] std::uint64_t offset) const {
#ifdef RWF_NOWAIT
    std::byte byte{};
    const iovec out{&byte, 1};
    return ::preadv2(descriptor_, &out, 1, static_cast<off_t>(offset), RWF_NOWAIT) < 0 &&
           errno == EAGAIN;
#else
    return false;
#endif
  }

 private:
  int descriptor_;
};

bool claim_descriptor() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return false;
  if (held_descriptors++ < limit.rlim_cur / 4) return true;
  --held_descriptors;
  return false;
}

// The bytes that a thread last fetched for a small read. Many small tensors in a row then cost one
// system call between them.
struct ReadAhead {
  // A static object's destructor may still read, once its thread's objects are gone.
  static inline thread_local bool gone = false;
  ~ReadAhead() { gone = true; }

  std::uint64_t file_id = 0;
  std::uint64_t offset = 0;
  std::vector<std::byte> bytes;
};

class FileSource final : public Source {
 public:
  explicit FileSource(const std::filesystem::path& path)
      : name_(printable(path.native())), held_(std::in_place, path), opened_(held_->status()) {
    if (S_ISDIR(opened_.st_mode)) fail(ErrorKind::io, "it is a folder, not a file");
    if (!S_ISREG(opened_.st_mode)) {
      fail(ErrorKind::io,
           "it is a pipe or a device, and a checkpoint needs random access; copy it to a file");
    }
    if (claim_descriptor()) return;
    held_.reset();
    std::error_code ignored;
    path_ = std::filesystem::absolute(path, ignored);
  }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;
  ~FileSource() override {
    if (held_) --held_descriptors;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override {
    return static_cast<std::uint64_t>(opened_.st_size);
  }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    if (out.size() > kSmallRead || ReadAhead::gone) {
      read_directly(offset, out);
    } else if (!out.empty()) {
      std::memcpy(out.data(), read_ahead(offset, out.size()), out.size());
    }
  }

  [[nodiscard]] std::shared_ptr<const std::byte> map() const override {
    const std::lock_guard lock(mutex_);
    if (mapping_ || size() == 0) return mapping_;
    with_file([this](const InputFile& file) {
      void* const memory = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
      if (memory == MAP_FAILED) return;
      mapping_.reset(static_cast<std::byte*>(memory),
                     [bytes = size()](std::byte* start) { ::munmap(start, bytes); });
    });
    return mapping_;
  }

  // Both ends are left out, since opening the file has read them.
  [[nodiscard]] bool is_cold() const override {
    constexpr std::uint64_t kParts = 6;
    std::uint64_t absent = 0;
    for (std::uint64_t part = 1; held_ && part < kParts; ++part) {
      absent += held_->would_wait(size() / kParts * part) ? 1 : 0;
    }
    return 2 * absent >= kParts;
  }

  void check_unchanged() const override {
    try {
      with_file([this](const InputFile& file) { expect_unchanged(file); });
    } catch (const Error& error) {
      rethrow_in(name_, error);
    }
  }

 private:
  template <class Use>
  void with_file(const Use& use) const {
    if (held_) return use(*held_);
    const InputFile file(path_);
    expect_unchanged(file);
    use(file);
  }

  void expect_unchanged(const InputFile& file) const {
    const struct stat now = file.status();
    if (now.st_dev != opened_.st_dev || now.st_ino != opened_.st_ino ||
        now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      fail(ErrorKind::io,
           "the file changed after it was opened; open it again once its writer has finished");
    }
  }

  void read_directly(std::uint64_t offset, std::span<std::byte> out) const {
    with_file([&](const InputFile& file) { file.read(offset, out); });
  }

  // Fetches twice as much each time that a thread reads on from where it was.
  [[nodiscard]] const std::byte* read_ahead(std::uint64_t offset, std::size_t wanted) const {
    thread_local ReadAhead ahead;
    const bool onward = ahead.file_id == id_ && offset >= ahead.offset;
    const std::size_t had = ahead.bytes.size();
    if (onward && fits_within(offset - ahead.offset, wanted, had)) {
      return ahead.bytes.data() + (offset - ahead.offset);
    }
    const bool near = onward && offset - ahead.offset <= had + kSmallRead;
    const std::size_t fetched =
        near ? std::min(2 * std::max(had, wanted), kLongestReadAhead) : wanted;
    ahead.file_id = 0;  // In case the read fails.
    ahead.offset = offset;
    ahead.bytes.resize(std::min<std::uint64_t>(fetched, size() - offset));
    read_directly(offset, ahead.bytes);
    ahead.file_id = id_;
    return ahead.bytes.data();
  }

  std::string name_;
  std::optional<InputFile> held_;
  struct stat opened_;
  std::filesystem::path path_;  // Only if no descriptor is held.
  std::uint64_t id_ = ++last_file_id;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::byte> mapping_;
};

}  // namespace

SourcePtr file_source(const std::filesystem::path& path) {
  return std::make_shared<FileSource>(path);
}

}  // namespace statedict::detail
