// Reads and writes the fixed-width fields of file headers, which are handled as text.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace statedict::detail {

static_assert(std::endian::native == std::endian::little, "statedict needs a little-endian host");

/// The caller has checked that the field lies within `bytes`.
template <class T>
T little_endian(std::string_view bytes, std::size_t offset = 0) {
  T field{};
  std::memcpy(&field, bytes.data() + offset, sizeof field);
  return field;
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class... Fields>
void append_little_endian(std::string& out, Fields... fields) {
  (out.append(as_text(std::as_bytes(std::span(&fields, 1)))), ...);
}

}  // namespace statedict::detail
