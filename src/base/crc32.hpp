// zlib's CRC-32, for bytes that arrive in pieces and out of order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>

namespace statedict::detail {

/// Continues `crc` over `bytes`.
std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t crc = 0);

/// The CRC of the bytes [begin, end) of something larger.
struct CrcSegment {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint32_t crc = 0;

  /// Takes in `next`, which starts where this one ends.
  void append(const CrcSegment& next);
};

/// Collects the chunks of one run of bytes, in any order and from any thread.
class CrcCollector {
 public:
  void add(std::uint64_t offset, std::span<const std::byte> bytes);
  /// The CRC of the whole, once every byte has been added exactly once.
  [[nodiscard]] std::uint32_t value();

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, CrcSegment> segments_;  // By where they begin. No two touch.
};

}  // namespace statedict::detail
