#include "base/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "statedict/buffer.hpp"
#include "statedict/detail/huge_pages.hpp"

namespace statedict {
namespace detail {
namespace {

std::size_t gap_to_huge_page(const void* memory) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  return round_up(address, kHugePage) - address;
}

// Starts at a huge page's boundary. The tail keeps small pages, so that no memory is wasted.
void* map_aligned(std::size_t bytes) {
  const std::size_t length = whole_pages(bytes);
  void* const mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t gap = gap_to_huge_page(mapping);
  std::byte* const start = static_cast<std::byte*>(mapping) + gap;
  if (gap > 0) munmap(mapping, gap);
  munmap(start + length, kHugePage - gap);
  advise_huge_pages(start, bytes);
  return start;
}

}  // namespace

std::size_t whole_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return round_up(bytes, page);
}

void Deallocate::operator()(std::byte* memory) const noexcept {
  if (slab != nullptr) {
    give_back(*slab, memory, bytes);
  } else if (bytes >= kHugePage) {
    munmap(memory, whole_pages(bytes));
  } else {
    std::free(memory);
  }
}

Memory allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  void* const memory = bytes >= kHugePage ? map_aligned(bytes)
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

void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) noexcept {
#ifdef MADV_HUGEPAGE
  const std::size_t gap = gap_to_huge_page(memory);
  if (bytes < gap + kHugePage) return;
  // Only advice: a kernel that refuses it gives small pages.
  madvise(static_cast<std::byte*>(memory) + gap, (bytes - gap) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

}  // namespace detail

std::shared_ptr<void> Device::allocate_staging(std::size_t bytes) {
  return detail::allocate(bytes);
}

}  // namespace statedict
