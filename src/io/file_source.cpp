#include "io/file_source.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"
#include "os/file.hpp"
#include "os/paths.hpp"
#include "os/thread_objects.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {
namespace {

// Up to this size, the system call costs more than copying the bytes a second time.
constexpr std::size_t kSmallRead = 4096;
constexpr std::size_t kLongestReadAhead = std::size_t{64} << 10;

// A quarter of the mappings that Linux allows a process by default.
constexpr std::uint64_t kMostAnchors = 16'384;

std::atomic<std::uint64_t> held_descriptors{0};
std::atomic<std::uint64_t> held_anchors{0};
std::atomic<std::uint64_t> last_file_id{0};

bool claim_one(std::atomic<std::uint64_t>& held, std::uint64_t most) {
  if (held++ < most) return true;
  --held;
  return false;
}

// The bytes that a thread last fetched for a small read. Many small tensors in a row then cost one
// system call between them.
struct ReadAhead {
  std::uint64_t file_id = 0;
  std::uint64_t offset = 0;
  std::vector<std::byte> bytes;
};

class FileSource final : public Source {
 public:
  FileSource(const std::filesystem::path& path, File file, const FileStatus& status)
      : name_(printable(path_text(path))), opened_(status) {
    if (claim_one(held_descriptors, descriptor_limit() / 4)) {
      held_ = std::move(file);
      return;
    }
    std::error_code ignored;
    path_ = std::filesystem::absolute(path, ignored);
    if (!claim_one(held_anchors, kMostAnchors)) return;
    anchor_ = file.map(status.size);
    if (!anchor_) --held_anchors;
  }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;
  ~FileSource() override {
    if (held_.is_open()) --held_descriptors;
    if (anchor_) --held_anchors;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return opened_.size; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    ReadAhead* const ahead = out.size() > kSmallRead ? nullptr : thread_object<ReadAhead>();
    if (ahead == nullptr) {
      read_directly(offset, out);
    } else if (!out.empty()) {
      std::memcpy(out.data(), read_ahead(*ahead, offset, out.size()), out.size());
    }
  }

  [[nodiscard]] std::shared_ptr<const std::byte> map() const override {
    if (anchor_) return anchor_;
    const std::lock_guard lock(mutex_);
    if (!mapping_) mapping_ = held_.is_open() ? held_.map(size()) : reopen().map(size());
    return mapping_;
  }

  [[nodiscard]] std::shared_ptr<std::byte> map_copy(std::uint64_t offset,
                                                    std::uint64_t size) const override {
    return held_.is_open() ? held_.map_copy(offset, size) : nullptr;
  }

  // Both ends are left out, since opening the file has read them.
  [[nodiscard]] bool is_cold() const override {
    constexpr std::uint64_t kParts = 6;
    std::uint64_t absent = 0;
    for (std::uint64_t part = 1; held_.is_open() && part < kParts; ++part) {
      absent += held_.would_wait(size() / kParts * part) ? 1 : 0;
    }
    return 2 * absent >= kParts;
  }

  void check_unchanged() const override {
    try {
      held_.is_open() ? expect_unchanged(held_) : static_cast<void>(reopen());
    } catch (const Error& error) {
      rethrow_in(name_, error);
    }
  }

 private:
  // The result is not open if a save has replaced or removed the file, which the anchor still has.
  [[nodiscard]] File reopen() const {
    File file;
    try {
      file = File::open_to_read(path_);
    } catch (const Error&) {
      if (!anchor_) throw;
      return file;
    }
    if (anchor_ && file.status().id != opened_.id) return File();
    expect_unchanged(file);
    return file;
  }

  void expect_unchanged(const File& file) const {
    FileStatus now = file.status();
    if (held_.is_open()) now.id = opened_.id;  // Some file systems give a renamed file another.
    if (now == opened_) return;
    fail(ErrorKind::io,
         "the file changed after it was opened; open it again once its writer has finished");
  }

  void read_directly(std::uint64_t offset, std::span<std::byte> out) const {
    if (held_.is_open()) return held_.read(offset, out);
    const File file = reopen();
    file.is_open() ? file.read(offset, out) : read_mapping(anchor_.get() + offset, out);
  }

  // Fetches twice as much each time that a thread reads on from where it was.
  [[nodiscard]] const std::byte* read_ahead(ReadAhead& ahead, std::uint64_t offset,
                                            std::size_t wanted) const {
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
  FileStatus opened_;
  File held_;
  // Without a descriptor: where to open the file again, and a mapping that keeps it alive.
  std::filesystem::path path_;
  std::shared_ptr<const std::byte> anchor_;
  std::uint64_t id_ = ++last_file_id;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::byte> mapping_;
};

}  // namespace

SourcePtr file_source(const std::filesystem::path& path, FileId* id) {
  File file = File::open_to_read(path);
  const FileStatus status = file.status();
  if (status.kind == FileStatus::Kind::folder) fail(ErrorKind::io, "it is a folder, not a file");
  if (status.kind == FileStatus::Kind::other) {
    fail(ErrorKind::io,
         "it is a pipe or a device, and a checkpoint needs random access; copy it to a file");
  }
  if (id != nullptr) *id = status.id;
  return std::make_shared<FileSource>(path, std::move(file), status);
}

}  // namespace statedict::detail
