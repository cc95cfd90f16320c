// The files of one shared channel: a folder in /dev/shm that only its user can enter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace statedict::detail {

/// An open file in shared memory. Its lock ends with it, or with its process.
class Segment {
 public:
  explicit Segment(int descriptor) : descriptor_(descriptor) {}
  Segment(Segment&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Segment& operator=(Segment&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Segment();

  enum class Access { read, write };

  /// Never waits. Going from `write` to `read` leaves no gap. A lock belongs to this opening of the
  /// file, so it holds against other threads too.
  [[nodiscard]] bool try_lock(Access access) const;
  /// False if the lock may still be held.
  [[nodiscard]] bool unlock() const noexcept;
  [[nodiscard]] std::uint64_t size() const;
  /// Gives the file at least `bytes`, with memory behind each. False if there is no room.
  [[nodiscard]] bool reserve(std::uint64_t bytes) const;
  /// Frees all its memory, in every process.
  void clear() const;
  /// Maps the first `bytes`. A mapping would keep the lock alive, so map an opening without one.
  [[nodiscard]] std::shared_ptr<std::byte> map(std::uint64_t bytes, Access access) const;

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

/// Its errors leave naming the channel to the caller.
class SegmentFolder {
 public:
  /// Opens or creates the folder, and locks it against `remove`; `write` also locks out openers.
  /// Throws `ErrorKind::io` if another user could get in.
  SegmentFolder(std::string_view name, Segment::Access access);
  void unlock() const;

  /// Opens or creates a file.
  [[nodiscard]] Segment open(const std::string& file) const;
  /// Deletes the files, `last` last, and then the folder. It needs the lock for `write`.
  void remove(std::string_view last) const;

 private:
  std::string path_;
  Segment folder_;
};

}  // namespace statedict::detail
