// The hidden files of a save, named so that the next save can remove them after a kill.
//
// Each save that needs a hidden name first takes a claim: the lowest free `STEM-N.tmp`, which it
// keeps locked. A lone file is its own claim. The claim of several files is a journal, and their
// names are `STEM-N-M.tmp`. The journal lists the shards that the commit may leave behind.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/destination.hpp"

namespace statedict::detail {

std::filesystem::path claim_name(const std::filesystem::path& file, unsigned number);
std::filesystem::path name_under_claim(const std::filesystem::path& claim, std::size_t number);

std::string journal_text(std::span<const std::string> shards);

/// Whether a killed save to `file` may have left something. It does not list the folder, which may
/// hold a great many other files.
bool may_have_leftovers(const std::filesystem::path& file);

/// Removes the claims that nobody holds, the files under them, and the shards in their journals
/// that no index names. The caller holds the commit lock.
void remove_leftovers(const std::filesystem::path& folder, const CheckpointNames& names);

/// Removes what killed saves of lone files have left, whatever their names were. `listing` has the
/// folder's hidden names too.
void remove_lone_leftovers(const std::filesystem::path& folder, std::vector<std::string> listing);

}  // namespace statedict::detail
