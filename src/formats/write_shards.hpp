// Divides a checkpoint into Hugging Face shards, and writes the text of their index.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "formats/write.hpp"

namespace statedict::detail {

struct Shard {
  Checkpoint content;
  FileLayout layout;
};

/// The tensors go in order into shards of at most `most` bytes; a larger one gets its own. If one
/// shard would do, the result is an ordinary file.
std::vector<Shard> lay_out_shards(Format format, const Checkpoint& plain, LayoutOptions options,
                                  std::uint64_t most);

/// "model-00001-of-00003.safetensors" for "model.safetensors", with `tag` before the extension.
std::string shard_name(const std::filesystem::path& path, std::size_t index, std::size_t count,
                       std::string_view tag = {});

/// `ids` is the text for `kShardsKey`, or empty.
std::string index_text(std::span<const Shard> shards, std::span<const std::string> names,
                       std::string_view ids);

}  // namespace statedict::detail
