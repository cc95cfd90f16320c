// The checksums that we put into a safetensors header. docs/stored-formats.md specifies this stored
// format.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace statedict::detail {

/// The header's length comes before it.
inline constexpr std::size_t kLengthBytes = 8;

/// Metadata keys that start like this are ours, and are never copied from one file to another.
inline constexpr std::string_view kOwnKeys = "statedict.";
inline constexpr std::string_view kSealKey = "statedict.crc32";
inline constexpr std::string_view kTreeKey = "statedict.tree";
inline constexpr std::string_view kStridesKey = "statedict.strides";
inline constexpr std::string_view kShardKey = "statedict.shard";
/// In the metadata of an index: the shards' `kShardKey` values.
inline constexpr std::string_view kShardsKey = "statedict.shards";
/// In the metadata of an index that has `kTreeKey`, as that of PyTorch's shards does.
inline constexpr std::string_view kTreeChecksumKey = "statedict.tree_crc32";

/// The start of a header, up to the metadata that does not depend on `crcs`. Those are the tensors'
/// checksums, in the header's order.
std::string seal_text(std::span<const std::uint32_t> crcs, bool is_shard);
/// Fills in the checksum of a whole header that starts with `seal_text`.
void close_seal(std::string& header);

/// Whether the header is still as we wrote it, or nearly, rather than rewritten by another tool.
bool is_sealed(std::string_view header);
/// The tensors' checksums in a sealed header. Throws `ErrorKind::checksum` if the header is
/// damaged.
std::vector<std::uint32_t> open_seal(std::string_view header);

/// What tells a shard from its namesake in another save.
std::string shard_id(std::span<const std::uint32_t> crcs);
/// The text for `kTreeChecksumKey`.
std::string tree_checksum(std::string_view tree);

}  // namespace statedict::detail
