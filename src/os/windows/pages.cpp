#include "os/pages.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstdint>

#include "os/windows/system.hpp"
#include "statedict/detail/huge_pages.hpp"

namespace statedict::detail {

std::size_t whole_pages(std::size_t bytes) {
  static const std::size_t page = [] {
    SYSTEM_INFO system{};
    GetSystemInfo(&system);
    return system.dwPageSize;
  }();
  return round_up(bytes, page);
}

void* map_pages(std::size_t bytes) {
  void* const reserved = VirtualAlloc(nullptr, bytes + kHugePage, MEM_RESERVE, PAGE_NOACCESS);
  if (reserved == nullptr) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(reserved);
  std::byte* const start =
      static_cast<std::byte*>(reserved) + (round_up(address, kHugePage) - address);
  if (VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) != nullptr) return start;
  VirtualFree(reserved, 0, MEM_RELEASE);
  return nullptr;
}

void unmap_pages(void* memory, std::size_t /*bytes*/) noexcept {
  MEMORY_BASIC_INFORMATION region{};
  if (VirtualQuery(memory, &region, sizeof region) != 0)
    VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

void* allocate_from_heap(std::size_t bytes, std::size_t alignment) {
  return _aligned_malloc(bytes, std::max<std::size_t>(alignment, MEMORY_ALLOCATION_ALIGNMENT));
}

void free_to_heap(void* memory) noexcept { _aligned_free(memory); }

void discard_pages(void* memory, std::size_t bytes) noexcept {
  VirtualFree(memory, whole_pages(bytes), MEM_DECOMMIT);
}

// Large pages need a privilege that programs seldom have.
void advise_huge_pages(void* /*memory*/, std::size_t /*bytes*/) noexcept {}

}  // namespace statedict::detail
