#include "os/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

#include "statedict/detail/huge_pages.hpp"

namespace statedict::detail {
namespace {

std::size_t gap_to_huge_page(const void* memory) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  return round_up(address, kHugePage) - address;
}

}  // namespace

std::size_t whole_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return round_up(bytes, page);
}

void* map_pages(std::size_t bytes) {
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

void unmap_pages(void* memory, std::size_t bytes) noexcept { munmap(memory, whole_pages(bytes)); }

void* allocate_from_heap(std::size_t bytes, std::size_t alignment) {
  return alignment == 0 ? std::malloc(bytes)
                        : std::aligned_alloc(alignment, round_up(bytes, alignment));
}

void free_to_heap(void* memory) noexcept { std::free(memory); }

void discard_pages(void* memory, std::size_t bytes) noexcept {
  madvise(memory, whole_pages(bytes), MADV_DONTNEED);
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

}  // namespace statedict::detail
