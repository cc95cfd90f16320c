// Checkpoints whose bytes lie neither in a file nor in memory: in a database, an asset bundle or a
// store of your own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "statedict/open.hpp"

namespace statedict {

/// What a name in a store leads to.
enum class FileKind { absent, file, folder };

/// The bytes of one file. They must not change while a checkpoint uses them.
class STATEDICT_API Reader {
 public:
  virtual ~Reader() = default;
  /// In bytes.
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Fills all of `out`, which lies within `size()`, or throws. Several threads call it at once.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

/// The checkpoint keeps `reader` alive, and asks it only for the bytes that it needs.
STATEDICT_API Checkpoint open(std::shared_ptr<const Reader> reader,
                              const OpenOptions& options = {});

}  // namespace statedict
