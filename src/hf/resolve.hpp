// Says which checkpoint a folder holds, in any store, as the library that wrote the folder would.
#pragma once

#include <string>
#include <vector>

#include "io/store.hpp"
#include "statedict/limits.hpp"

namespace statedict::detail {

struct FolderChoice {
  /// Model files and indexes. The folder opens only if there is exactly one.
  std::vector<std::string> candidates;
  /// Shards that have no index, and keep any file from being chosen.
  std::vector<std::string> orphans = {};
  std::vector<std::string> notes = {};
  /// Whether the other files belong to the one candidate, as its shards, its trainer's files or its
  /// exports. Otherwise an archive gives each file a subtree.
  bool is_whole = false;

  [[nodiscard]] bool is_empty() const { return candidates.empty() && orphans.empty(); }
};

FolderChoice resolve_folder(const Folder& folder, const Limits& limits);

/// What Hugging Face's Trainer and Accelerate leave beside the weights.
bool is_trainer_file(const std::string& name);

/// Whether a subfolder of a model's folder holds that model at an earlier step, or in another form.
bool is_side_folder(std::string_view name);

/// The one `checkpoint-N` of a run that has not saved its final model. Empty for any other folder.
std::string only_trainer_folder(const Folder& folder);

/// Throws the error for a choice that does not have exactly one candidate.
[[noreturn]] void fail_choice(const Folder& folder, const FolderChoice& choice,
                              const Limits& limits);

}  // namespace statedict::detail
