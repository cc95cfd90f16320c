// Puts a checkpoint at a path, as one file or as shards with an index, replacing either kind.
#pragma once

#include <filesystem>

#include "formats/write.hpp"

namespace statedict::detail {

/// The members mean what they do in `SaveOptions`.
struct FileOptions {
  std::uint64_t max_shard_size = 0;
  bool overwrite = true;
  bool durable = true;
  TransferOptions transfer = {};
};

/// The members mean what they do in `SaveReport`.
struct WrittenFiles {
  std::vector<std::filesystem::path> files;
  std::map<std::string, std::uint64_t> overflowed;
  std::vector<std::string> notes;
};

/// At every instant the old checkpoint or the new one is whole.
WrittenFiles write_files(const std::filesystem::path& path, Format format, const Checkpoint& plain,
                         const LayoutOptions& layout_options, const FileOptions& options);

}  // namespace statedict::detail
