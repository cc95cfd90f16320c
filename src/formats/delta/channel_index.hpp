// The file that says which versions a stored channel has. docs/stored-formats.md specifies it.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

inline constexpr const char* kChannelIndexName = "statedict.channel";

struct StoredVersion {
  std::uint64_t number = 0;
  std::string tag = {};  ///< Random digits, which keep the files of racing publishers apart.
  std::string digest = {};
  /// The sizes of its files: the delta from the version before it, and the whole. 0 if it has none.
  std::uint64_t delta_bytes = 0;
  std::uint64_t whole_bytes = 0;

  [[nodiscard]] std::string delta_name() const;
  [[nodiscard]] std::string whole_name() const;
};

/// The version in the name of such a file. Nullopt for any other name.
std::optional<std::uint64_t> version_in_name(std::string_view name);

struct ChannelIndex {
  std::string id = {};      ///< Random digits, which tell it from a later channel in its place.
  std::uint64_t count = 0;  ///< Of all the versions that were ever published.
  /// The oldest first. That one is whole, and each other is whole or has a delta.
  std::vector<StoredVersion> versions = {};

  /// Throws `ErrorKind::corrupt`, or `ErrorKind::unsupported` for a newer format.
  static ChannelIndex parse(const Source& file, const Limits& limits);
  [[nodiscard]] std::string text() const;

  [[nodiscard]] std::size_t newest_whole() const;
  /// The bytes of the deltas that lead from a version to the latest. Nullopt if one is missing.
  [[nodiscard]] std::optional<std::uint64_t> bytes_after(std::size_t position) const;

  /// The latest version, from the newest whole one. `open` gives a file by its name.
  [[nodiscard]] Checkpoint open_latest(const std::function<SourcePtr(const std::string&)>& open,
                                       const OpenOptions& options) const;
};

/// A channel's folder, as its latest version.
const Value* read_channel(const Folder& folder, OpenContext& context);

}  // namespace statedict::detail
