// Checks storages against their checksums from whatever pieces of them a transfer reads anyway.
// A checksum covers a whole storage, so the parts that no tensor needed are read at the end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/crc32.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {

/// Each thread keeps its own, and they are merged once the threads are done.
class ChecksumLedger {
 public:
  struct Record {
    const Storage* storage;
    CrcSegment segment;
    std::string_view tensor;  ///< A tensor that lies in it, for the message.
  };

  explicit ChecksumLedger(bool enabled) : enabled_(enabled) {}

  /// Whether the storage has a checksum that is still to be checked.
  [[nodiscard]] bool wants(const Storage& storage) const {
    return enabled_ && !storage.verified() && storage.checksum().has_value();
  }

  /// Notes that `storage` is in use, and that it holds `bytes` at `offset`. Throws
  /// `ErrorKind::checksum` if that completes it and the checksum is wrong.
  void note(const Storage& storage, std::uint64_t offset, std::span<const std::byte> bytes,
            std::string_view tensor);

  void take_over(ChecksumLedger& other);
  /// The ranges of storages in use that nobody has read, in parts of at most `most` bytes.
  [[nodiscard]] std::vector<Record> gaps(std::uint64_t most);
  /// Adds a gap whose CRC has been filled in.
  void add(const Record& record) { records_.push_back(record); }
  /// Once no gap is left, checks every storage in use. Throws `ErrorKind::checksum`.
  void settle();

 private:
  void sort();

  bool enabled_;
  std::vector<Record> records_;
};

}  // namespace statedict::detail
