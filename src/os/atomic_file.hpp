// A file that appears under its name only once it is whole. Errors are `ErrorKind::io`, and leave
// naming the file to the caller.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "os/file.hpp"

namespace statedict::detail {

/// Until it is committed it has no name where the file system allows, so that even a kill leaves
/// nothing behind. Elsewhere it has a hidden name, and is locked while it is open.
class AtomicFile {
 public:
  /// Proposes hidden names in the folder. It is asked for attempt 0, 1, ... until one is free.
  using HiddenNames = std::function<std::filesystem::path(unsigned attempt)>;

  /// With `is_private`, only its owner can open the file until it is given other permissions.
  AtomicFile(const std::filesystem::path& folder, HiddenNames names, bool is_private, bool durable);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  [[nodiscard]] const File& file() const { return file_; }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// Ends the writing, and waits for the disk if the file is to be durable.
  void finish() const;

  /// Gives the file a hidden name if it has none, and returns that.
  const std::filesystem::path& give_name();
  /// Gives the finished file a hidden name, and frees its descriptor.
  void park();

  /// Leaves the file under its hidden name, as a kill would.
  void abandon() { hidden_.clear(); }

  /// Puts the finished file at `path`, in the same folder. A symbolic link there is replaced, not
  /// followed: writing through one would damage a cache that it points into.
  void commit(const std::filesystem::path& path, bool overwrite);

 private:
  HiddenNames names_;
  std::filesystem::path hidden_;  // Empty while it has no name.
  File file_;
  bool durable_;
};

/// Refuses a path that holds a device or a pipe, or leads to one or to a process's descriptor. A
/// folder is refused too, unless `may_be_folder`.
void expect_replaceable(const std::filesystem::path& path, bool may_be_folder = false);

/// Throws the error for a path that may not be overwritten.
[[noreturn]] void fail_exists(const std::filesystem::path& path);

/// Throws the error for a path that holds `what`, such as "a folder".
[[noreturn]] void fail_irreplaceable(const std::filesystem::path& path, std::string_view what);

/// Atomically makes `to` another name of the file `from`, by way of the free name `hidden`. False
/// if the file system has no hard links.
bool link_over(const std::filesystem::path& from, const std::filesystem::path& to,
               const std::filesystem::path& hidden);

/// Removes a file or a link if it can, and never a folder.
void remove_file(const std::filesystem::path& path) noexcept;

/// Makes the changes to the names in `folder` durable.
void sync_folder(const std::filesystem::path& folder);

}  // namespace statedict::detail
