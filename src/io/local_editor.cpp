#include "io/local_editor.hpp"

#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/local_store.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"

namespace statedict::detail {

Folder LocalEditor::look() { return local_folder(folder_); }

void LocalEditor::move(const std::string& from, const std::string& to) {
  if (try_rename(path_of(from), path_of(to))) return;
  fail(ErrorKind::io, "cannot rename {} to {}; if it is protected or mounted, save elsewhere",
       printable(from), printable(to));
}

void LocalEditor::remove(const std::string& name) {
  remove_file(path_of(name));
  const std::optional<FileStatus> left = status_of(path_of(name));
  if (!left || left->kind == FileStatus::Kind::folder) return;
  fail(ErrorKind::io, "cannot remove the old {}, which may be read in place of the new files",
       printable(name));
}

void LocalEditor::flush(const CommitJournal& journal) {
  if (!durable_) return;
  std::set<std::string> folders = {""};
  for (const CommitJournal::Change& change : journal.changes)
    folders.emplace(folder_name(change.name));
  for (const std::string& folder : folders) sync_folder(path_of(folder));
}

std::filesystem::path LocalEditor::path_of(const std::string& name) const {
  return folder_ / path_from(name);
}

void LocalEditor::make_room_for(const std::string& name) const {
  if (!folder_name(name).empty()) make_folders(path_of(name).parent_path());
}

std::vector<std::string> LocalEditor::old_shards(const CheckpointNames& names) {
  try {
    return indexed_shards(look(), names);
  } catch (const Error&) {
    return {};
  }
}

std::optional<Permissions> LocalEditor::old_permissions(const CheckpointNames& names) {
  std::optional<Permissions> shared = permissions_of(path_of(names.file));
  for (const std::string& name : old_shards(names)) {
    const std::optional<Permissions> found = permissions_of(path_of(name));
    if (found && shared) {
      const bool alike = found->group == shared->group && found->acl == shared->acl;
      shared->mode &= alike ? found->mode : found->mode & 0700;
    } else if (found) {
      shared = found;
    }
  }
  return shared;
}

}  // namespace statedict::detail
