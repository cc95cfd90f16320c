// Reads what a name in a store stands for: a file, shards by their index, or a folder, in which the
// checkpoint lies among configs, tokenizers and a trainer's files.
#pragma once

#include <string>

#include "formats/detect.hpp"

namespace statedict::detail {

/// What was saved under a name opens by that name, even if it went into shards.
const Value* read_named(const Folder& folder, const std::string& name, OpenContext& context);

/// Null unless all of `folder` is one checkpoint of several files: a format of folders, the shards
/// of its one model, or the components of a diffusers pipeline.
const Value* try_read_whole_folder(const Folder& folder, OpenContext& context);

}  // namespace statedict::detail
