// Writes a delta. Its size is known only once it is encoded, so that happens while it is laid out.
#pragma once

#include "formats/write.hpp"

namespace statedict::detail {

struct EncodedDelta {
  FileLayout layout;
  std::string digest;
  std::string base_digest;  ///< Empty if it needs no base.
};

/// Told each chunk of a tensor that is tied to no earlier one, once the base's has been read for
/// it, and whether the two differ. Several threads call it at once.
using ChunkWatcher = std::function<void(std::size_t entry, std::uint64_t offset,
                                        std::span<const std::byte> bytes, bool has_changed)>;

/// It reads each of the two versions once.
EncodedDelta encode_delta(const Checkpoint& plain, const LayoutOptions& options,
                          const ChunkWatcher& watcher = {});

}  // namespace statedict::detail
