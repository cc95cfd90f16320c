// Puts a checkpoint at a path, as one file or as shards with an index, replacing either kind.
#pragma once

#include <filesystem>

#include "formats/write.hpp"

namespace statedict::detail {

/// At every instant the old checkpoint or the new one is whole. Of `options`, only the members from
/// `max_shard_size` on count. Adds to the report.
void write_files(const std::filesystem::path& path, Format format, const Checkpoint& plain,
                 const LayoutOptions& layout_options, const SaveOptions& options,
                 SaveReport& report);

}  // namespace statedict::detail
