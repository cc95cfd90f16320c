// The files of one shared channel: a folder in /dev/shm that only its user can enter.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "os/file.hpp"

namespace statedict::detail {

/// An open file in shared memory. Its lock ends with it, or with its process.
class Segment {
 public:
  explicit Segment(File::Descriptor descriptor) : file_(descriptor) {}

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

  [[nodiscard]] File::Descriptor descriptor() const { return file_.descriptor(); }

 private:
  File file_;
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

/// Sleeps while a word in shared memory holds `value`, for `timeout` at most. It may return early.
/// A process-shared condition variable would hang its notifier once a sleeper had been killed.
void sleep_while(const std::atomic<std::uint64_t>& word, std::uint64_t value,
                 std::chrono::nanoseconds timeout);
void wake_all(const std::atomic<std::uint64_t>& word);

}  // namespace statedict::detail
