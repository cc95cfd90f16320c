// Chooses the file that stands for a folder, as the library that wrote the folder would.
#pragma once

#include <string>
#include <vector>

#include "io/store.hpp"

namespace statedict::detail {

struct FolderChoice {
  /// Model files and indexes. The folder opens only if there is exactly one.
  std::vector<std::string> candidates;
  /// Shards that have no index, and keep any file from being chosen.
  std::vector<std::string> orphans = {};
  std::vector<std::string> notes = {};
};

FolderChoice choose_in_folder(const Folder& folder);

/// For a folder in which that finds nothing.
FolderChoice choose_among_newer_formats(const Folder& folder);

/// Throws the error for a choice that does not have exactly one candidate.
[[noreturn]] void fail_choice(const Folder& folder, const FolderChoice& choice);

}  // namespace statedict::detail
