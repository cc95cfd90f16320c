// Reads a sharded Hugging Face checkpoint: a JSON index whose "weight_map" gives each name's file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/detect.hpp"

namespace statedict::detail {

/// Null unless `index` is JSON. Otherwise one dict: the index's names in its order, and then those
/// that only a shard has. The shards lie in `folder`, and may have any format.
const Value* read_sharded(const Source& index, const std::filesystem::path& folder,
                          OpenContext& context);

inline constexpr std::string_view kIndexSuffix = ".index.json";

/// Where the index of the checkpoint called `path` lies, if that is sharded.
std::filesystem::path index_of(const std::filesystem::path& path);

/// The files that an index names, each once. None if there is no such index.
std::vector<std::string> shards_named_by(const std::filesystem::path& index);

}  // namespace statedict::detail
