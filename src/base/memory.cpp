#include "base/memory.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "statedict/detail/huge_pages.hpp"

namespace statedict::detail {

void Deallocate::operator()(std::byte* memory) const noexcept {
  if (slab != nullptr) {
    give_back(*slab, memory, bytes);
  } else if (bytes >= kHugePage) {
    unmap_pages(memory, bytes);
  } else {
    free_to_heap(memory);
  }
}

Memory allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  void* const memory = bytes >= kHugePage
                           ? map_pages(bytes)
                           : allocate_from_heap(bytes, bytes >= kAlignedFrom ? kCacheLine : 0);
  if (memory == nullptr) fail(ErrorKind::limit, "out of memory for {}", size_text(bytes));
  return Memory(static_cast<std::byte*>(memory), Deallocate{bytes});
}

// A freed block is what an allocator hands out next, and the advice stays on its pages. glibc maps
// the first block of a new size apart, and takes the second from its heap, up to 32 MiB.
void expect_small_allocations(std::size_t bytes) {
  if (bytes < 2 * kHugePage) return;
  bytes = std::min(bytes, 15 * kHugePage);
  for (int block = 0; block < 2; ++block) {
    void* const memory = allocate_from_heap(bytes, 0);
    if (memory == nullptr) return;
    advise_huge_pages(memory, bytes);
    free_to_heap(memory);
  }
}

Memory allocate_zeroed(std::size_t bytes) {
  Memory memory = allocate(bytes);
  if (bytes > 0 && bytes < kHugePage) std::memset(memory.get(), 0, bytes);  // Mappings are zero.
  return memory;
}

}  // namespace statedict::detail
