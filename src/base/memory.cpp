#include "base/memory.hpp"

#include <cstring>

#include "base/fail.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"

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

Memory allocate_zeroed(std::size_t bytes) {
  Memory memory = allocate(bytes);
  if (bytes > 0 && bytes < kHugePage) std::memset(memory.get(), 0, bytes);  // Mappings are zero.
  return memory;
}

}  // namespace statedict::detail
