// Changes the files of a folder of this machine by renaming them.
#pragma once

#include <filesystem>

#include "io/commit_journal.hpp"
#include "io/destination.hpp"
#include "os/permissions.hpp"

namespace statedict::detail {

class LocalEditor final : public FolderEditor {
 public:
  LocalEditor(std::filesystem::path folder, bool durable)
      : folder_(std::move(folder)), durable_(durable) {}

  Folder look() override;
  void move(const std::string& from, const std::string& to) override;
  void remove(const std::string& name) override;
  void flush(const CommitJournal& journal) override;

  [[nodiscard]] std::filesystem::path path_of(const std::string& name) const;
  /// Makes the subfolder that a name lies in, if it has one.
  void make_room_for(const std::string& name) const;

  /// The shards of the checkpoint that is there. None if its index cannot be read: that is replaced
  /// all the same, and its shards stay.
  std::vector<std::string> old_shards(const CheckpointNames& names);
  /// The rights that all the files of that checkpoint grant, which new tensors get.
  std::optional<Permissions> old_permissions(const CheckpointNames& names);

 private:
  std::filesystem::path folder_;
  bool durable_;
};

}  // namespace statedict::detail
