// Open files, and what the system says of them. Errors are `ErrorKind::io`, and leave naming the
// file to the caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace statedict::detail {

/// Tells a file from every other that exists at the same time, whatever its name.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

struct FileStatus {
  enum class Kind { regular, folder, other };

  Kind kind;
  FileId id;
  std::uint64_t size;
  std::pair<std::int64_t, std::int64_t> modified;  ///< Seconds and nanoseconds.

  bool operator==(const FileStatus&) const = default;
};

/// Follows links. Nullopt if nothing is there, or if the system won't say.
std::optional<FileStatus> status_of(const std::filesystem::path& path);

/// Whether anything has the name, even a link that leads nowhere.
bool name_exists(const std::filesystem::path& path);

/// How many files the process may have open.
std::uint64_t descriptor_limit();

/// Several threads may read and write different ranges at once.
class File {
 public:
#ifdef _WIN32
  using Descriptor = std::intptr_t;  // A HANDLE.
#else
  using Descriptor = int;
#endif

  /// Takes over a descriptor, which may be -1 for none.
  explicit File(Descriptor descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  /// Does not wait for a pipe's writer.
  static File open_to_read(const std::filesystem::path& path);
  /// A new file, only to be appended to. A private one waits to be given its permissions.
  static File create(const std::filesystem::path& path, bool is_private = false);

  /// A file without a name in TMPDIR, with room for `size` bytes. It is not open if that fails.
  static File temporary(std::uint64_t size);

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] Descriptor descriptor() const { return descriptor_; }
  [[nodiscard]] FileStatus status() const;

  /// Fills all of `out`. Truncation is an error here, where a mapping would raise SIGBUS.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;

  void append(std::span<const std::byte> bytes) const;
  /// Waits for the disk.
  void sync() const;

  /// Fails now if `size` bytes will not fit the disk or the process's limit.
  void reserve(std::uint64_t size) const;

  /// Whether reading that byte would wait for the disk. False where the system cannot tell.
  [[nodiscard]] bool would_wait(std::uint64_t offset) const;

  /// The first `size` bytes, read-only, or null if they cannot be mapped. A mapping keeps the
  /// file's contents alive without a descriptor.
  [[nodiscard]] std::shared_ptr<const std::byte> map(std::uint64_t size) const;
  /// The same for any range, whose pages are copied when they are written to.
  [[nodiscard]] std::shared_ptr<std::byte> map_copy(std::uint64_t offset, std::uint64_t size) const;

 private:
  Descriptor descriptor_;
};

/// Copies out of a mapping. Where the system allows, a truncated file is an error, not SIGBUS.
void read_mapping(const std::byte* from, std::span<std::byte> out);

}  // namespace statedict::detail
