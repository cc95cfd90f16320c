// The loops of a delta. A word is an unsigned integer of `width` bytes: 1, 2, 4 or 8. Plane `p` of
// `count` words is their `p`th bytes, and starts at `p * count`. All memory is aligned for words.
#pragma once

#include <cstddef>
#include <cstdint>

namespace statedict::detail {

/// `find_changes` may write this many more positions than it is allowed to find.
inline constexpr std::size_t kSparePositions = 64;

/// Writes where the words differ to `positions`, and returns how many do. It stops past `most`.
std::size_t find_changes(const std::byte* old, const std::byte* fresh, std::size_t count,
                         std::size_t width, std::uint32_t* positions, std::size_t most);

/// The planes of `fresh - old` at the positions, zigzagged.
void take_differences(const std::byte* old, const std::byte* fresh, std::size_t width,
                      const std::uint32_t* positions, std::size_t changes, std::byte* planes);
/// Adds such differences to `words`, or with `undo` subtracts them.
void add_differences(std::byte* words, std::size_t width, const std::uint32_t* positions,
                     std::size_t changes, const std::byte* planes, bool undo);

/// With `rotate`, the highest bit becomes the lowest, which leaves a float's exponent in one plane.
void split_planes(const std::byte* words, std::size_t count, std::size_t width, bool rotate,
                  std::byte* planes);
void join_planes(const std::byte* planes, std::size_t count, std::size_t width, bool rotate,
                 std::byte* words);

}  // namespace statedict::detail
