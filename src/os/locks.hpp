// Locks on files, which end with their process. They tell a save that is under way from one that
// was killed. On a file system without locks, nothing is locked and nothing counts as abandoned.
#pragma once

#include <filesystem>
#include <functional>

#include "os/file.hpp"

namespace statedict::detail {

/// Marks `file` as in use until it is closed or `unlock` is called.
void lock(const File& file);
void unlock(const File& file) noexcept;

/// Whether `path` itself, and not through a link, is still the name of `file`.
bool is_named(const File& file, const std::filesystem::path& path);

/// The regular file at `path`, if no process has it locked. It is not open otherwise.
File open_if_abandoned(const std::filesystem::path& path);

/// A file that one thread of one process holds at a time. It exists only while it is held, or
/// after its holder was killed.
class LockFile {
 public:
  /// Waits for the lock. Meanwhile it calls `while_waiting`, which may throw to give up.
  LockFile(std::filesystem::path path, const std::function<void()>& while_waiting);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  /// Whether to leave the file there at the end, as a kill would. At first it is left only if it
  /// was found there.
  void keep(bool kept) { keep_ = kept; }

 private:
  enum class Attempt { locked, busy, vanished, no_locks };
  /// Opens or creates the file, and locks it without waiting.
  Attempt try_lock();

  std::filesystem::path path_;
  File file_;
  bool keep_ = false;
};

}  // namespace statedict::detail
