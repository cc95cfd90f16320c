// Puts a checkpoint into a destination, as one file or as shards with an index.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/write_shards.hpp"
#include "io/destination.hpp"
#include "transfer/out_of_range.hpp"

namespace statedict::detail {

/// The names that a checkpoint which is saved as `file` may have had before, or may get now.
CheckpointNames checkpoint_names(const std::string& file);

/// The names of `count` shards of `file`, or none for one. Throws if an index cannot spell them.
std::vector<std::string> shard_names(const std::string& file, std::size_t count,
                                     std::string_view tag = {});

/// The members mean what they do in `SaveReport`.
struct WrittenFiles {
  std::vector<std::string> files;
  OutOfRange out_of_range;
  std::vector<std::string> notes;
};

/// Stages each shard and side file, and commits them all. Unless `set` names them, one shard is an
/// ordinary file, and more get a Hugging Face index.
WrittenFiles write_files(Destination& destination, const std::string& file,
                         std::span<const Shard> shards, const TransferOptions& options,
                         const std::optional<ShardSet>& set, const SideFiles& side = {});

}  // namespace statedict::detail
