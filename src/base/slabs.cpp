#include "base/slabs.hpp"

#include <algorithm>
#include <atomic>

namespace statedict::detail {

struct Slab {
  Memory memory;
  std::atomic<std::size_t> users = 1;  // Its `Slabs`, and each tensor.

  [[nodiscard]] std::size_t size() const { return memory.get_deleter().bytes; }
  void release() {
    if (users.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }
};

namespace {

// From here up, a tensor has its pages to itself, which wastes a few percent at most.
bool has_own_pages(std::size_t bytes) { return bytes >= std::size_t{64} << 10; }

// It bounds the address space that one tensor can keep mapped. Larger tensors get their own.
constexpr std::size_t kLargeSlab = std::size_t{64} << 20;

std::size_t alignment_of(std::size_t bytes) {
  constexpr std::size_t kWidestElement = 16;
  if (has_own_pages(bytes)) return whole_pages(1);
  return bytes < kAlignedFrom ? kWidestElement : kCacheLine;
}

// An alignment is a power of two, which spares a division.
std::size_t aligned(std::size_t offset, std::size_t alignment) {
  return (offset + alignment - 1) & ~(alignment - 1);
}

// How much of a slab is used once a tensor has followed what `used` covers.
std::size_t end_of(std::size_t used, std::size_t bytes) {
  const std::size_t alignment = alignment_of(bytes);
  return aligned(used, alignment) + aligned(bytes, alignment);
}

}  // namespace

void Slabs::Release::operator()(Slab* slab) const noexcept { slab->release(); }

void Slabs::expect(std::size_t bytes) {
  if (bytes == 0 || bytes >= kLargeSlab) return;
  const bool large = has_own_pages(bytes);
  std::vector<std::size_t>& planned = (large ? large_ : small_).planned;
  if (planned.empty() || end_of(planned.back(), bytes) > (large ? kLargeSlab : kHugePage)) {
    // Only the last may be too small to be worth a mapping.
    if (!planned.empty()) planned.back() = std::max(planned.back(), kHugePage);
    planned.push_back(0);
  }
  planned.back() = end_of(planned.back(), bytes);
}

Memory Slabs::allocate(std::size_t bytes) {
  if (bytes == 0 || bytes >= kLargeSlab) return detail::allocate(bytes);
  Supply& supply = has_own_pages(bytes) ? large_ : small_;
  if (!supply.slab || end_of(supply.used, bytes) > supply.slab->size()) {
    const std::size_t size = supply.next < supply.planned.size() ? supply.planned[supply.next] : 0;
    if (size < std::max(end_of(0, bytes), kHugePage)) return detail::allocate(bytes);
    supply.slab.reset(new Slab{detail::allocate(size)});
    supply.used = 0;
    ++supply.next;
  }
  const std::size_t start = aligned(supply.used, alignment_of(bytes));
  supply.used = end_of(supply.used, bytes);
  supply.slab->users.fetch_add(1, std::memory_order_relaxed);
  return {supply.slab->memory.get() + start, Deallocate{bytes, supply.slab.get()}};
}

void give_back(Slab& slab, std::byte* memory, std::size_t bytes) noexcept {
  // Unmapping would let others map the hole, and the slab's end would then take theirs away.
  if (has_own_pages(bytes) && slab.users > 1) discard_pages(memory, bytes);
  slab.release();
}

}  // namespace statedict::detail
