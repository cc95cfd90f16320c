#include "base/crc32.hpp"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>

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
  // Each thread's chunks mostly follow one another, which keeps the list short.
  const auto before = std::ranges::find(segments_, offset, &CrcSegment::end);
  before == segments_.end() ? segments_.push_back(segment) : before->append(segment);
}

std::uint32_t CrcCollector::value() {
  const std::lock_guard lock(mutex_);
  std::ranges::sort(segments_, {}, &CrcSegment::begin);
  CrcSegment whole;
  for (const CrcSegment& segment : segments_) whole.append(segment);
  return whole.crc;
}

}  // namespace statedict::detail
