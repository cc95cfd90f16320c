// Reads what a name in a store stands for: a file, shards by their index, or a folder, in which the
// checkpoint lies among configs, tokenizers and a trainer's files.
#pragma once

#include <string>

#include "formats/bundle.hpp"

namespace statedict::detail {

/// What was saved under a name opens by that name, even if it went into shards.
const Value* read_named(const Folder& folder, const std::string& name, OpenContext& context);

/// For `OpenContext::read_folders`. A model's folder opens as it would if it were unpacked.
void read_folders_in_archive(ArchiveFolders& archive, OpenContext& context);

}  // namespace statedict::detail
