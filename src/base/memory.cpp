#include "base/memory.hpp"

#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "statedict/buffer.hpp"

namespace statedict {
namespace detail {

void Deallocate::operator()(std::byte* memory) const noexcept {
  if (slab != nullptr) {
    give_back(*slab, memory, bytes);
  } else if (bytes >= kHugePage) {
    unmap_pages(memory, bytes);
  } else {
    std::free(memory);
  }
}

Memory allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  void* const memory = bytes >= kHugePage ? map_pages(bytes)
                       : bytes >= kAlignedFrom
                           ? std::aligned_alloc(kCacheLine, round_up(bytes, kCacheLine))
                           : std::malloc(bytes);
  if (memory == nullptr) fail(ErrorKind::limit, "out of memory for {}", size_text(bytes));
  return Memory(static_cast<std::byte*>(memory), Deallocate{bytes});
}

Memory allocate_zeroed(std::size_t bytes) {
  Memory memory = allocate(bytes);
  if (bytes > 0 && bytes < kHugePage) std::memset(memory.get(), 0, bytes);  // Mappings are zero.
  return memory;
}

}  // namespace detail

std::shared_ptr<void> Device::allocate_staging(std::size_t bytes) {
  return detail::allocate(bytes);
}

}  // namespace statedict
