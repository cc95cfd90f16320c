// Reads the folders of torch.distributed.checkpoint, in which each rank saves its own boxes of each
// tensor. They become whole tensors, of which no byte is read until it is asked for.
#pragma once

#include <string_view>

#include "formats/detect.hpp"

namespace statedict::detail {

/// The metadata in which a safetensors file says where its slices lie in the whole tensors.
inline constexpr std::string_view kShardingKey = "DCP_SHARDING_INFO";

/// `.metadata`, or one `__RANK.metadata` for each rank, and `.distcp` files. Null unless `folder`
/// has them.
const Value* read_distributed(const Folder& folder, OpenContext& context);

/// The `shard-*.safetensors` files of its Hugging Face writer. Null unless `folder` has them.
const Value* read_distributed_safetensors(const Folder& folder, OpenContext& context);

/// A folder with one torch.save file of DTensors or ShardedTensors for each rank. Null for any
/// other.
const Value* read_rank_files(const Folder& folder, OpenContext& context);
/// Whether its name has a number that could be a rank.
bool may_be_rank_file(const std::string& name);

/// One of DeepSpeed's ZeRO, or the folder whose `latest` names one. Null for any other.
const Value* read_zero(const Folder& folder, OpenContext& context);

/// Adds a note if a file that was opened alone is one rank's of those two.
void note_rank_piece(const Value& root, Tree& tree);

/// The `.distcp` files that metadata names. None if it is damaged.
std::vector<std::string> files_named_by(const Source& metadata);

/// Throws if the file of that name is one rank's part, which would pass for a checkpoint.
void refuse_distributed_part(std::string_view name);
/// The same, for a safetensors file that has been read into `tree`. `name` may be empty.
void refuse_distributed_slices(std::string_view name, const Tree& tree);

}  // namespace statedict::detail
