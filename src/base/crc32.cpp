#include "base/crc32.hpp"

#include <libdeflate.h>
#include <zlib.h>

#include <limits>

#include "base/crc32_wide.hpp"

namespace statedict::detail {
namespace {

std::uint32_t combined(std::uint32_t first, std::uint32_t second, std::uint64_t second_length) {
  return static_cast<std::uint32_t>(
      crc32_combine(first, second, static_cast<z_off_t>(second_length)));
}

}  // namespace

std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t crc) {
  crc = take_wide_crc32(bytes, crc);
  // A null pointer would reset the CRC.
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

void CrcSegment::append(const CrcSegment& next) {
  // zlib's lengths have 32 bits on Windows.
  constexpr std::uint64_t kLongest = std::numeric_limits<z_off_t>::max();
  std::uint64_t length = next.end - next.begin;
  for (; length > kLongest; length -= kLongest) crc = combined(crc, 0, kLongest);
  crc = begin == end ? next.crc : combined(crc, next.crc, length);
  end = next.end;
}

void CrcCollector::add(std::uint64_t offset, std::span<const std::byte> bytes) {
  const CrcSegment segment{offset, offset + bytes.size(), crc32_of(bytes)};
  const std::lock_guard lock(mutex_);
  auto after = segments_.upper_bound(offset);
  const bool continues = after != segments_.begin() && std::prev(after)->second.end == offset;
  if (continues) std::prev(after)->second.append(segment);
  CrcSegment& own =
      (continues ? std::prev(after) : segments_.emplace_hint(after, offset, segment))->second;
  if (after == segments_.end() || after->first != own.end) return;
  own.append(after->second);
  segments_.erase(after);
}

std::uint32_t CrcCollector::value() {
  const std::lock_guard lock(mutex_);
  CrcSegment whole;
  for (const auto& [begin, segment] : segments_) whole.append(segment);
  return whole.crc;
}

}  // namespace statedict::detail
