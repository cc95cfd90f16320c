#include "base/crc32.hpp"

#include <libdeflate.h>
#include <zlib.h>

namespace statedict::detail {

std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t crc) {
  // A null pointer would reset the CRC.
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

void CrcSegment::append(const CrcSegment& next) {
  const auto length = static_cast<z_off_t>(next.end - next.begin);
  crc = begin == end ? next.crc : static_cast<std::uint32_t>(crc32_combine(crc, next.crc, length));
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
