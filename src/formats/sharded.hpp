// Reads a sharded Hugging Face checkpoint: a JSON index whose "weight_map" gives each name's file.
#pragma once

#include <filesystem>

#include "formats/detect.hpp"

namespace statedict::detail {

/// Null unless `index` is JSON. Otherwise one dict: the index's names in its order, and then those
/// that only a shard has. The shards lie in `folder`, and may have any format.
const Value* read_sharded(const Source& index, const std::filesystem::path& folder,
                          Reading& reading);

}  // namespace statedict::detail
