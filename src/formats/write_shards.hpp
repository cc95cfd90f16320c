// Divides a checkpoint into Hugging Face shards, and writes the text of their index.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/write.hpp"

namespace statedict::detail {

struct Shard {
  Checkpoint content;
  FileLayout layout;
  /// In the first of PyTorch's shards: the whole checkpoint's `encode_tree`, for the index.
  std::string tree = {};
};

/// The tensors go in order into shards of at most `most` bytes; a larger one gets its own. If one
/// shard would do, the result is an ordinary file.
std::vector<Shard> lay_out_shards(Format format, const Checkpoint& plain, LayoutOptions options,
                                  std::uint64_t most);

/// `ids` is the text for `kShardsKey`.
std::string index_text(std::span<const Shard> shards, std::span<const std::string> names,
                       std::string_view ids);

}  // namespace statedict::detail
