// Reads a sharded Hugging Face checkpoint: a JSON index whose "weight_map" gives each name's file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/detect.hpp"

namespace statedict::detail {

/// Null unless `index` is JSON. Otherwise one dict: the index's names in its order, and then those
/// that only a shard has. The shards lie in `folder`, and may have any format.
const Value* read_sharded(const Source& index, const Folder& folder, OpenContext& context);

/// The files that an index names, each once. None if it is no index, or a damaged one.
std::vector<std::string> shards_named_by(const Source& index);

}  // namespace statedict::detail
