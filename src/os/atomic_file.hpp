// A file that appears under its name only once it is whole.
#pragma once

#include <cstdint>
#include <filesystem>

#include "io/sink.hpp"

namespace statedict::detail {

/// Until it is committed it has no name where the file system allows, so that even a kill leaves
/// nothing behind; elsewhere it has a hidden one. Errors are `ErrorKind::io`, and leave naming the
/// file to the caller.
class AtomicFile final : public Sink {
 public:
  /// Reserves `size` bytes beside `path`, with the permissions of what is there now. Refuses a path
  /// that holds a folder, a device or a pipe.
  AtomicFile(std::filesystem::path path, std::uint64_t size, bool durable);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;

  /// Ends the writing, and waits for the disk if the file is to be durable.
  void finish();
  /// Gives the finished file a hidden name, to free its descriptor.
  void park();
  /// Puts the finished file at `path`, in the same folder. A symbolic link there is replaced, not
  /// followed: writing through one would damage a cache that it points into.
  void commit_as(const std::filesystem::path& path, bool overwrite);
  void commit(bool overwrite) { commit_as(path_, overwrite); }

 private:
  void create();
  void reserve(std::uint64_t size) const;
  void discard() noexcept;

  std::filesystem::path path_;
  std::filesystem::path hidden_;  // Empty while it has no name.
  bool durable_;
  int descriptor_ = -1;
};

/// Whether anything has the name, even a link that leads nowhere.
bool name_exists(const std::filesystem::path& path);
/// Throws the error for a path that may not be replaced.
[[noreturn]] void fail_exists(const std::filesystem::path& path);
/// Atomically makes `to` another name of the file `from`. False if the file system has no hard
/// links.
bool link_over(const std::filesystem::path& from, const std::filesystem::path& to);
/// Makes the changes to the folder that holds `path` durable.
void sync_folder_of(const std::filesystem::path& path);

}  // namespace statedict::detail
