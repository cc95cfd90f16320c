// What Hugging Face calls the files of a model, its shards and their index.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace statedict::detail {

/// A name such as "model.safetensors", or "model.fp16.safetensors" for the variant "fp16".
struct UsualName {
  std::size_t rank;  ///< Hugging Face's libraries prefer the lowest.
  std::string_view variant;
  bool is_adapter;
};

/// The result points into `file`.
std::optional<UsualName> parse_usual_name(std::string_view file);

/// Whether a file, or the checkpoint of an index, has such a name.
bool has_usual_name(std::string_view name);

/// Where the index lies if the checkpoint called `file` is sharded. The first is the one to write.
/// A variant has two: "model.safetensors.index.fp16.json", which transformers reads, and
/// "model.fp16.safetensors.index.json", which format version 1 has.
std::vector<std::string> index_names(std::string_view file);

/// The inverse of `index_names`. Nullopt for a name that is none of its results.
std::optional<std::string> file_of_index(std::string_view index);

/// Whether a file in a folder may be an index, whoever named it.
bool looks_like_index(std::string_view name);

/// "model-00001-of-00003.safetensors" for "model.safetensors", with `tag` before the extension.
std::string shard_name(std::string_view file, std::size_t index, std::size_t count,
                       std::string_view tag = {});

/// The inverse of `shard_name`. Nullopt unless `name` is one of several shards.
std::optional<std::string> file_of_shard(std::string_view name);

}  // namespace statedict::detail
