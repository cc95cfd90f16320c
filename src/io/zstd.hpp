// Zstandard's frames. Reading them throws `ErrorKind::corrupt`.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/source.hpp"

namespace statedict::detail {

/// The frames in `packed` must hold exactly the bytes of `out`.
void zstd_unpack(std::span<const std::byte> packed, std::span<std::byte> out);

/// Hands what the frames hold to `take`, piece by piece, which may throw to stop.
void zstd_stream(const Source& packed, const std::function<void(std::span<const std::byte>)>& take);

/// For bytes that have few values but no repeats, such as exponents. Returns the size of the frame,
/// or 0 if it does not fit `out`.
std::size_t zstd_pack_noise(std::span<const std::byte> bytes, std::span<std::byte> out);

std::string zstd_pack_text(std::string_view text);

}  // namespace statedict::detail
