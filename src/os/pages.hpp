// Memory that comes straight from the system, in whole pages.
#pragma once

#include <cstddef>

namespace statedict::detail {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// `bytes`, rounded up to the system's page size.
std::size_t whole_pages(std::size_t bytes);

/// Zeros that start at a huge page's boundary, or null if there is no room. The tail keeps small
/// pages, so that no memory is wasted.
void* map_pages(std::size_t bytes);
void unmap_pages(void* memory, std::size_t bytes) noexcept;

/// From the heap, or null. An `alignment` of 0 is `malloc`'s.
void* allocate_from_heap(std::size_t bytes, std::size_t alignment);
void free_to_heap(void* memory) noexcept;

/// Gives the memory behind some pages back, and keeps their addresses reserved.
void discard_pages(void* memory, std::size_t bytes) noexcept;

}  // namespace statedict::detail
