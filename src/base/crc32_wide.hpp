// CRC-32 with carry-less products of 256 or 512 bits, which libdeflate lacks before version 1.20.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace statedict::detail {

/// Takes as much from the front of `bytes` as suits this processor, maybe none, and returns `crc`
/// continued over that.
std::uint32_t take_wide_crc32(std::span<const std::byte>& bytes, std::uint32_t crc);

}  // namespace statedict::detail
