// Lists with an element for each tensor. With many small tensors, their page faults would cost more
// than reading the tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/memory.hpp"

namespace statedict::detail {

/// From here up, clearing a whole huge page is quicker than faulting in the small ones.
inline constexpr std::size_t kWorthAHugePage = kHugePage / 4;

/// For memory that grows by blocks and holds `used` bytes. The first block is of a size that
/// allocators keep at hand, and a large file soon gets huge pages.
inline std::size_t next_block_size(std::size_t used) {
  const std::size_t size = std::max<std::size_t>(3 * used, 1000);
  return size < kWorthAHugePage ? size : kHugePage;
}

template <class T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr std::size_t kSize = sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>&) {}

  T* allocate(std::size_t count) {
    if (count * kSize < kWorthAHugePage) return std::allocator<T>().allocate(count);
    return reinterpret_cast<T*>(detail::allocate(round_up(count * kSize, kHugePage)).release());
  }
  void deallocate(T* memory, std::size_t count) noexcept {
    if (count * kSize < kWorthAHugePage) return std::allocator<T>().deallocate(memory, count);
    Deallocate{round_up(count * kSize, kHugePage)}(reinterpret_cast<std::byte*>(memory));
  }
  bool operator==(const HugePageAllocator&) const = default;
};

template <class T>
using LongList = std::vector<T, HugePageAllocator<T>>;

/// Makes room for `more` elements. Repeated calls stay linear, and a short list is allocated once.
template <class List>
void reserve_more(List& list, std::size_t more) {
  constexpr std::size_t kFewest = 256 / HugePageAllocator<typename List::value_type>::kSize;
  if (list.capacity() - list.size() >= more) return;
  list.reserve(std::max({list.size() + more, 2 * list.size(), kFewest}));
}

}  // namespace statedict::detail
