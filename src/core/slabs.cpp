#include "core/slabs.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "core/shape.hpp"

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

std::size_t padded(std::size_t bytes) {
  constexpr std::size_t kWidestElement = 16;
  if (has_own_pages(bytes)) return whole_pages(bytes);
  return round_up(bytes, bytes < kAlignedFrom ? kWidestElement : kCacheLine);
}

}  // namespace

void Slabs::Release::operator()(Slab* slab) const noexcept { slab->release(); }

void Slabs::expect(std::size_t bytes) {
  std::uint64_t& expected = (has_own_pages(bytes) ? large_ : small_).expected;
  // No mapping of that size will succeed, and rounding it up does not overflow.
  constexpr std::uint64_t kTooMuch = std::numeric_limits<std::int64_t>::max();
  expected =
      std::min(kTooMuch, checked_add<std::uint64_t>(expected, padded(bytes)).value_or(kTooMuch));
}

Memory Slabs::allocate(std::size_t bytes) {
  const bool large = has_own_pages(bytes);
  Supply& supply = large ? large_ : small_;
  const std::size_t size = padded(bytes);
  std::size_t start = round_up(supply.used, bytes < kAlignedFrom ? 1 : kCacheLine);
  if (!supply.slab || !fits_within(start, size, supply.slab->size())) {
    if (supply.expected < std::max(size, kHugePage)) return detail::allocate(bytes);
    supply.slab.reset(new Slab{detail::allocate(large ? supply.expected : kHugePage)});
    start = 0;
  }
  if (bytes == 0) return {};
  supply.used = start + size;
  supply.expected -= std::min<std::uint64_t>(supply.expected, size);
  supply.slab->users.fetch_add(1, std::memory_order_relaxed);
  return {supply.slab->memory.get() + start, Deallocate{bytes, supply.slab.get()}};
}

void give_back(Slab& slab, std::byte* memory, std::size_t bytes) noexcept {
  // Unmapping would let others map the hole, and the slab's end would then take theirs away.
  if (has_own_pages(bytes) && slab.users > 1) madvise(memory, whole_pages(bytes), MADV_DONTNEED);
  slab.release();
}

}  // namespace statedict::detail
